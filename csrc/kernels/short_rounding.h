/* Rounds a tile of attention's operands to 16-bit integers, where that loses no more than rounding
 * the queries and the result to f16 would, twice over. Of two vectors that meet, one is scaled to a
 * length under 2^15 and the other to one under 2^16, so that no sum overflows. */
#pragma once

#include "kernels/short_product.h"

/* Each element of a key is `centre + spread * code * scale`, by its channel's centre and spread. So
 * a channel that is large, or far from zero, costs the others nothing. */
typedef struct {
    short_rows codes;
    float *centres, *spreads; /* padded to whole vectors */
    float longest;            /* key, in spreads */
    bool is_even;             /* no key is much longer than the others */
} short_keys;

/* Both take f32 rows with room for whole vectors, whose padding they clear. `to` has its memory. */
void round_keys(const matrix_block *k, short_keys *to) PER_TARGET(round_keys);

/* Gives false where the values are not finite, or some key's are far smaller than the others'. */
bool round_values(const matrix_block *v, short_rows *to) PER_TARGET(round_values);

/* From a panel of queries, for these keys. Gives false where the logits would be too coarse. */
bool round_queries(const vf32 *q, const short_keys *keys, short_panel *to)
    PER_TARGET(round_queries);

/* From a panel's width of weights for each of `keys` keys. */
void round_weights(const vf32 *weights, int64_t keys, short_panel *to) PER_TARGET(round_weights);
