/* The maximum of some rows, column by column. */
#pragma once

#include "kernels/convert.h"

typedef struct {
    const char *data; /* of row 0, whose floats are adjacent */
    int type;
    int64_t stride, columns;
    const int32_t *list; /* of the rows to take, which goes on for ROWS_AHEAD more */
    int64_t count;
} listed_rows;

enum { ROWS_AHEAD = 16 };

/* Each row replaces the values that are less than its own, or that its NaN meets, and notes its
 * number in `winners`. With `fresh`, the first row replaces them all. Both arrays are used in whole
 * vectors. */
void challenge_rows(const listed_rows *rows, bool fresh, float *values, int32_t *winners)
    PER_TARGET(challenge_rows);
