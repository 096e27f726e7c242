/* The kernel for many rows of x: weights lie across the lanes, and each word of x is broadcast. */
#pragma once

#include "kernels/lookahead.h"
#include "kernels/stage.h"

enum { OUTER_COLUMNS = 6 }; /* rows of x that meet a panel at once */

/* Staged panels, which count as f32 whatever their words hold, or float weights stored (k, m). */
typedef struct {
    const char *data;
    int type;
    int64_t rows, words;
    int64_t word_stride, panel_stride;
} weight_panels;

/* Reads the weights, and writes the sums, in whole vectors. Each panel with each OUTER_COLUMNS
 * rows of x is a turn of `next`. */
void outer_product(word_kind kind, const weight_panels *w, const word_rows *x,
                   const sum_block *sums, lookahead *next) PER_TARGET(outer_product);
