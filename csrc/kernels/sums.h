/* Sums of floats, kept in double precision. Strides count bytes. */
#pragma once

#include "kernels/convert.h"

/* Adds the sum of each row to its total. */
void add_row_sums(const matrix_block *x, double *totals) PER_TARGET(add_row_sums);

/* Adds the sum of each column to its total, for dense rows. `totals` is padded to whole vectors. */
void add_column_sums(const matrix_block *x, double *totals) PER_TARGET(add_column_sums);

/* y[i] = start + x[0] + ... + x[i]. Gives the last of them, unrounded. `y` may be `x`. */
double running_sums(const float *x, float *y, int64_t count, double start) PER_TARGET(running_sums);
