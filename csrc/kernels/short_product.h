/* Attention's two products in 16-bit integers, two to a word. As in outer_product.h, a panel lies
 * across the lanes and each word of a row is broadcast. */
#pragma once

#include "kernels/lookahead.h"
#include "kernels/stage.h"

/* Whether that is quicker than f32. Narrower targets have no such instruction, and AVX-512 without
 * VNNI has no port to spare for the addition. */
enum { SHORTS_ARE_QUICK = LANES == 8 || (LANES == 16 && VEC_DOT_WIDE) };

typedef struct {
    vf32 scales[PANEL_VECTORS], offsets[PANEL_VECTORS];
    vu32 *words; /* PANEL_VECTORS for each word of a row, of which the first `vectors` are used */
    int vectors;
} short_panel;

/* There is room for an even number of rows. */
typedef struct {
    char *data;
    float *scales; /* one for each row */
    int64_t rows, words, stride, word_stride;
} short_rows;

/* Gives a panel's width of sums for each row, and on to an even number: each dot product times both
 * scales, added to what is there if `add`, or else to the panel's offsets. */
void short_product(const short_panel *panel, const short_rows *x, vf32 *sums, bool add,
                   lookahead *next) PER_TARGET(short_product);
