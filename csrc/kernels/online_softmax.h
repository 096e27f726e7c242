/* Softmax over keys that come a tile at a time. Each lane is a query, so nothing is folded. */
#pragma once

#include "simd/simd.h"

/* One vector from each of `count` lines, which are `stride` vectors apart. */
typedef struct {
    vf32 *data;
    int64_t count, stride;
} vector_column;

/* The largest logit so far, from -FLT_MAX up, and the sum of the weights relative to it. */
typedef struct {
    vf32 top, sum;
} running_softmax;

void cap_logits(vector_column logits, float cap) PER_TARGET(cap_logits);

/* Turns logits into weights, and gives the factor by which the earlier ones have shrunk. With
 * `quads_share`, each quad holds the same four queries; their sums are left for the caller to add.
 */
vf32 weigh_logits(vector_column logits, bool quads_share, running_softmax *state)
    PER_TARGET(weigh_logits);
