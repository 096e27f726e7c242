/* The kernel for very few rows of x and weights stored (k, m): a few stored rows at a time are
 * streamed through, scaled and added to the sums. */
#pragma once

#include "kernels/words.h"

enum { STREAM_COLUMNS = 4 }; /* the most rows of x */

/* The weights are floats whose rows are adjacent, and the words are f32. */
void stream_product(const matrix_block *w, const word_rows *x, const sum_block *sums)
    PER_TARGET(stream_product);
