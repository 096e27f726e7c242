/* Rounds a tile of attention's operands to 16-bit integers, where that loses no more than rounding
 * the queries and the result to f16 would, twice over. Of two vectors that meet, one is scaled to a
 * length under 2^15 and the other to one under 2^16, so that no sum overflows. */
#pragma once

#include "kernels/online_softmax.h"
#include "kernels/short_product.h"

/* Both take f32 rows with room for whole vectors, whose padding they clear. `to` has its memory,
 * with twice as much for the spreads and the sizes. */
void round_keys(const matrix_block *k, short_keys *to) PER_TARGET(round_keys);

/* Gives false where the values are not finite, or their keys' sizes are too far apart. */
bool round_values(const matrix_block *v, short_values *to) PER_TARGET(round_values);

typedef enum {
    ROUNDED,
    TOO_COARSE, /* the logits must come from f32, but are finite */
    NOT_ROUNDED
} query_rounding;

/* From a panel of queries, for these keys. */
query_rounding round_queries(const vf32 *q, const short_keys *keys, short_panel *to)
    PER_TARGET(round_queries);

/* weigh_logits for one vector of a panel, to the precision of the rounding that it then does. */
void weigh_in_shorts(vector_column logits, running_softmax *state, const short_values *v,
                     short_panel *to, int vector) PER_TARGET(weigh_in_shorts);
