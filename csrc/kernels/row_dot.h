/* The kernel for few rows of x: dot products straight on the weights' rows. */
#pragma once

#include "kernels/words.h"

enum { DOT_COLUMNS = VEC_REGISTERS / 4 }; /* rows of x that one pass takes */

/* The rows of `w` are dense. */
void row_dot(word_kind kind, const matrix_block *w, const word_rows *x, const sum_block *sums)
    PER_TARGET(row_dot);
