/* Finding the first maximum. Every type is compared as signed keys of its own size, in which NaN is
 * the largest and the two zeros are equal. */
#pragma once

#include "kernels/convert.h"

#define ARGMAX_TYPES(X) X(f32) X(f16) X(bf16) X(f64) X(i8) X(i16) X(i32) X(i64) X(u8) X(u16)

enum { MAX_SEARCHES = 1024 };

/* Searches the depth of each of up to MAX_SEARCHES rows, and gives its largest key and where that
 * first is. Either the rows are dense, or they are adjacent and searched side by side. `keys` may
 * be NULL. */
void find_maxima(const matrix_block *x, int64_t *keys, int64_t *positions) PER_TARGET(find_maxima);
