/* Rows that challenge a table of maxima. */
#pragma once

#include "kernels/convert.h"

/* `width` maxima for each slot, and the row that each came from, with a vector of slack after both.
 * One that is still `unset` gives way to an equal value; the others only to a greater, or to NaN.
 */
typedef struct {
    float *values;
    int32_t *rows;
    int64_t width;
    int32_t unset;
} maxima;

typedef struct {
    int32_t row;
    int64_t slot;
} challenger;

/* Each challenger's row of `src`, which is dense, meets its slot from `column` on. */
void challenge_maxima(const maxima *table, int64_t column, const matrix_block *src,
                      const challenger *list, int64_t count) PER_TARGET(challenge_maxima);
