/* Softmax over keys that come a tile at a time. */
#pragma once

#include "simd/math.h"

/* One vector from each of `count` lines, which are `stride` vectors apart. */
typedef struct {
    vf32 *data;
    int64_t count, stride;
} vector_column;

/* The largest logit so far, from -FLT_MAX up, and the sum of the weights relative to it. */
typedef struct {
    vf32 top, sum;
} running_softmax;

INLINE vf32 logit_weight(vf32 logit, vf32 top) {
    return vf32_exp2_nonpositive((logit - top) * LOG2_E);
}

/* Takes in a tile's top and sum, and gives the factor by which the earlier weights have shrunk. */
INLINE vf32 advance_softmax(running_softmax *state, vf32 top, vf32 sum) {
    const vf32 shrink = logit_weight(state->top, top);
    *state = (running_softmax){top, vf32_fma(state->sum, shrink, sum)};
    return shrink;
}

/* Lane by lane, of `top` and the logits. */
vf32 top_logit(vector_column logits, vf32 top) PER_TARGET(top_logit);

/* Which lanes of a vector are one query's. */
typedef enum { ONE_LANE, ONE_IN_EACH_QUAD, ALL_LANES } query_lanes;

void cap_logits(vector_column logits, float cap) PER_TARGET(cap_logits);

/* Turns logits into weights, and gives the factor by which the earlier ones have shrunk. The
 * sums of a query's lanes are left for the caller to add. */
vf32 weigh_logits(vector_column logits, query_lanes lanes, running_softmax *state)
    PER_TARGET(weigh_logits);
