/* Attention's two products in 16-bit integers, two to a word. As in outer_product.h, a panel lies
 * across the lanes and each word of a row is broadcast. */
#pragma once

#include "kernels/lookahead.h"
#include "kernels/stage.h"

/* Whether that is quicker than f32. Narrower targets have no such instruction, and AVX-512 without
 * VNNI has no port to spare for the addition. */
enum { SHORTS_ARE_QUICK = LANES == 8 || (LANES == 16 && VEC_DOT_WIDE) };

/* Keys or elements, and words of each, that are multiplied at once. Buffers have room for that. */
enum { SHORT_ROWS = 4, SHORT_WORDS = 4 };

/* Queries or weights. A lane's dot products count in its step. */
typedef struct {
    vf32 steps[PANEL_VECTORS];
    vf32 offsets[PANEL_VECTORS]; /* of queries: added to their logits */
    vf32 shrinks[PANEL_VECTORS]; /* of weights: the factor on the earlier sums */
    vu32 *words; /* PANEL_VECTORS for each word of a sum, of which the first `vectors` are used */
    int vectors;
} short_panel;

/* An element is `centre + spread * step * code`, by its channel's centre and spread. So a channel
 * that is large, or far from zero, costs the others nothing. */
typedef struct {
    char *codes; /* key by key */
    float *centres, *spreads;
    int64_t keys, width; /* which is padded to whole vectors */
    float step, longest; /* key, in spreads */
} short_keys;

/* An element is `size * step * code`, by its key's size and its channel's step. So a key whose
 * values are small, as they are where attention sinks, is as fine as the others. */
typedef struct {
    vu32 *codes; /* for each vector of channels, one for each two keys */
    float *sizes, *steps;
    int64_t words, width;
} short_values;

/* Writes a panel's width of logits for each key. Each SHORT_ROWS are a turn of `next`. */
void score_in_shorts(const short_panel *q, const short_keys *k, vf32 *logits, lookahead *next)
    PER_TARGET(score_in_shorts);

/* Shrinks and adds to a panel's width of sums for each channel. */
void add_in_shorts(const short_panel *weights, const short_values *v, vf32 *sums, lookahead *next)
    PER_TARGET(add_in_shorts);
