/* The inner loops of sorting. Everything is ordered as signed 32-bit keys, smallest first, and an
 * array of keys has room for a whole vector past its end. */
#pragma once

#include "simd/simd.h"

/* Up to here, comparing every pair of keys is quicker than a radix sort. */
enum { MOST_RANKED = 24 * LANES };

/* In rising keys, NaN comes last and the two zeros are equal. */
INLINE vi32 keys_of_floats(vf32 v) {
    const vi32 magnitude = (vi32)vf32_abs(v), sign = (vi32)v >> 31;
    return vi32_select(magnitude > (vi32)vf32_splat(INFINITY), vi32_splat(INT32_MAX),
                       (magnitude ^ sign) - sign);
}

/* Of floats or of i32. `keys` may be `from`. */
void make_keys(const void *from, bool are_floats, bool descending, int32_t *keys, int64_t count)
    PER_TARGET(make_keys);

/* The positions of the keys in order, earlier ones first among equals. */
void rank_keys(const int32_t *keys, int count, int32_t *order) PER_TARGET(rank_keys);

/* minima[g] is the least key at positions g modulo `groups`, a multiple of LANES up to `count`.
 * The keys of a last, partial vector are left out. */
void group_minima(const int32_t *keys, int64_t count, int32_t *minima, int64_t groups)
    PER_TARGET(group_minima);

/* Copies out the keys below `limit` and the first `ties` that equal it; gives how many. */
int64_t keep_least(const int32_t *keys, int64_t count, int32_t limit, int64_t ties, int32_t *kept,
                   int32_t *positions) PER_TARGET(keep_least);
