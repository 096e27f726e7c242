/* Tables of maxima. An entry holds a value and its row as one integer, the greater of which wins:
 * a greater value or NaN, and between equal values the earlier row. So order never matters. */
#pragma once

#include "kernels/convert.h"

typedef int64_t maximum;
#define NO_MAXIMUM INT64_MIN

/* Each of `count` values challenges its own entry. */
void challenge_row(maximum *entries, const float *values, int32_t row, int64_t count)
    PER_TARGET(challenge_row);

/* `width` entries for each of `slots` slots from `first_slot` on, and for one spare slot. */
typedef struct {
    maximum *entries;
    int64_t first_slot, slots, width;
} maxima;

typedef struct {
    const char *index;
    int64_t index_stride;
    int index_type;
    int32_t first_row, row_step;
    int64_t rows, columns;
} scattered_rows;

enum { MAX_NARROW_VALUES = 1024 };

/* Rows that follow each other in `values` challenge their slots, or else the spare one. */
void challenge_narrow(const maxima *table, const scattered_rows *rows, const float *values)
    PER_TARGET(challenge_narrow);

void join_maxima(maximum *entries, const maximum *others, int64_t count) PER_TARGET(join_maxima);

/* NO_MAXIMUM gives 0 and `no_row`. */
void read_maxima(const maximum *entries, float *values, int32_t *rows, int32_t no_row,
                 int64_t count) PER_TARGET(read_maxima);
