#include "kernels/online_softmax.h"

enum { CHAINS = 4 };

void cap_logits(vector_column logits, float cap) {
    for (vf32 *at = logits.data; logits.count--; at += logits.stride)
        *at = vf32_tanh(*at / cap) * cap;
}

vf32 top_logit(vector_column logits, vf32 top) {
    vf32 tops[CHAINS] = {top, top, top, top};
    const vf32 *at = logits.data;
    for (; logits.count >= CHAINS; logits.count -= CHAINS) {
        UNROLL
        for (int c = 0; c < CHAINS; c++, at += logits.stride) tops[c] = vf32_max(*at, tops[c]);
    }
    for (; logits.count--; at += logits.stride) tops[0] = vf32_max(*at, tops[0]);
    return vf32_max(vf32_max(tops[0], tops[1]), vf32_max(tops[2], tops[3]));
}

vf32 weigh_logits(vector_column logits, query_lanes lanes, running_softmax *state) {
    vf32 top = top_logit(logits, state->top), sum = {0};
    if (lanes == ALL_LANES) top = (vf32)vec_fold(FOLD_MAX, (vu32)top);
    if (lanes == ONE_IN_EACH_QUAD) top = (vf32)vec_fold_quads(FOLD_MAX, (vu32)top);
    vf32 *at = logits.data;
    for (; logits.count >= CHAINS; logits.count -= CHAINS) {
        vf32 weights[CHAINS];
        UNROLL
        for (int c = 0; c < CHAINS; c++, at += logits.stride)
            weights[c] = *at = logit_weight(*at, top);
        sum += (weights[0] + weights[1]) + (weights[2] + weights[3]);
    }
    for (; logits.count--; at += logits.stride) sum += *at = logit_weight(*at, top);
    return advance_softmax(state, top, sum);
}
