#include "kernels/online_softmax.h"

#include "simd/math.h"

enum { CHAINS = 4 };

void cap_logits(vector_column logits, float cap) {
    for (vf32 *at = logits.data; logits.count--; at += logits.stride)
        *at = vf32_tanh(*at / cap) * cap;
}

INLINE vf32 weight_of(vf32 logit, vf32 top) {
    return vf32_exp2_nonpositive((logit - top) * LOG2_E);
}

INLINE vf32 find_top(vector_column logits, vf32 top) {
    vf32 tops[CHAINS] = {top, top, top, top};
    const vf32 *at = logits.data;
    for (; logits.count >= CHAINS; logits.count -= CHAINS) {
        UNROLL
        for (int c = 0; c < CHAINS; c++, at += logits.stride) tops[c] = vf32_max(*at, tops[c]);
    }
    for (; logits.count--; at += logits.stride) tops[0] = vf32_max(*at, tops[0]);
    return vf32_max(vf32_max(tops[0], tops[1]), vf32_max(tops[2], tops[3]));
}

vf32 weigh_logits(vector_column logits, bool quads_share, running_softmax *state) {
    vf32 top = find_top(logits, state->top), sum = {0};
    if (quads_share) top = (vf32)vec_fold_quads(FOLD_MAX, (vu32)top);
    vf32 *at = logits.data;
    for (; logits.count >= CHAINS; logits.count -= CHAINS) {
        vf32 weights[CHAINS];
        UNROLL
        for (int c = 0; c < CHAINS; c++, at += logits.stride)
            weights[c] = *at = weight_of(*at, top);
        sum += (weights[0] + weights[1]) + (weights[2] + weights[3]);
    }
    for (; logits.count--; at += logits.stride) sum += *at = weight_of(*at, top);
    const vf32 shrink = weight_of(state->top, top);
    *state = (running_softmax){top, vf32_fma(state->sum, shrink, sum)};
    return shrink;
}
