/* The kernel for many rows of x: weights lie across the lanes, and each word of x is broadcast. */
#pragma once

#include "kernels/stage.h"

enum { OUTER_COLUMNS = 6 }; /* rows of x that meet a panel at once */

/* Staged panels, which count as f32 whatever their words hold, or float weights stored (k, m). */
typedef struct {
    const char *data;
    int type;
    int64_t rows, words;
    int64_t word_stride, panel_stride;
} weight_panels;

/* The weights that come next, which the kernel fetches a little at a time as it multiplies: runs of
 * `run` bytes, `stride` apart. */
typedef struct {
    const char *start;
    int64_t run, stride, offset;
    int64_t lines, rate; /* cache lines left, and how many go with every LOOKAHEAD_WORDS words */
} lookahead;

enum { LOOKAHEAD_WORDS = 4 };

/* Reads the weights, and writes the sums, in whole vectors. */
void outer_product(word_kind kind, const weight_panels *w, const word_rows *x,
                   const sum_block *sums, lookahead *next) PER_TARGET(outer_product);
