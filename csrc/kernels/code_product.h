/* Attention's two products on a block-type cache's own codes, a column at a time. Only the queries
 * and the weights are rounded, to 16 bits for each block. */
#pragma once

#include "kernels/code_columns.h"
#include "kernels/lookahead.h"

/* One block of one query: step * (codes + rests / 2^15), in the order of unpack_keys. */
typedef struct {
    int32_t codes[COLUMN_WORDS], rests[COLUMN_WORDS];
    float step;        /* NaN where the query is not finite */
    float largest_key; /* element that the codes alone are fine enough for */
} query_block;

/* One query's logits for a tile, and later its weights. */
typedef vf32 key_line[COLUMN_KEYS / LANES];

enum { CODE_TILE_ROWS = 4 };

/* The turns of `next` that a product takes for a column of so many lanes: keys, or elements. */
INLINE int64_t code_turns(int64_t rows, int64_t lanes) {
    return ceil_div(rows, CODE_TILE_ROWS) * ceil_div(lanes, STRIP_LANES);
}

void round_query_block(const float *q, float scale, query_block *to) PER_TARGET(round_query_block);

/* Adds to each row's logits. */
void score_column(const code_column *k, const query_block *q, int rows, key_line *logits,
                  lookahead *next) PER_TARGET(score_column);

/* Adds to COLUMN_WIDTH sums for each row, which are in the order of unpack_values. */
void add_column(const code_column *v, key_line *weights, int rows, float *sums, lookahead *next)
    PER_TARGET(add_column);
