/* A block of rows on its way through the keys. */
#pragma once

#include "kernels/online_softmax.h"
#include "ops/attention/key_tile.h"
#include "ops/attention/short_tile.h"

enum {
    BANK_TILES = 32,
    MAX_BLOCK_ROWS = PANEL_ROWS > (int)MAX_CODED_ROWS ? PANEL_ROWS : MAX_CODED_ROWS
};

/* Queries and sums lie as the kernels of its form have them. */
typedef struct {
    running_softmax softmax[MAX_CODED_ROWS]; /* for each vector of rows, or each coded row */
    vf32 *q, *sums;
    /* Every BANK_TILES tiles, the partial results move here, so that no f32 sum runs long. */
    double *bank;
    int64_t tiles;
    block_form form;
    int rows;
    /* No row sees a key outside [begin, end); all see [clear_begin, clear_end), adding nothing. */
    int64_t begin, end, clear_begin, clear_end;
    attention_row places[MAX_BLOCK_ROWS];
    row_masking maskings[MAX_BLOCK_ROWS];
} row_block;

/* A thread's buffers, which hold nothing from one call to the next. */
typedef struct {
    float *rows; /* a block's, of q or of partial results */
    float *keys, *values;
    char *listed; /* for tile_of */
    float *terms;
    vf32 *logits, *bias;
    short_tile shorts;
    code_column *column;
} block_buffers;

/* What a row has gathered is its weighted sum of values, padded, and then these. */
enum { PARTIAL_TOP, PARTIAL_SUM };
INLINE int64_t padded_width(const sim_tensor *t) { return round_up(t->ne[0], LANES); }
INLINE int64_t partial_size(const attention *a) { return padded_width(a->v) + LANES; }

block_buffers take_buffers(const attention *a, scratch_layout *layout) PER_TARGET(take_buffers);

/* The rows that a block has room for. */
INLINE int64_t block_room(const attention *a, block_form form) {
    return form == FORM_FEW ? FEW_QUERIES : a->block_rows;
}

INLINE int64_t query_vectors(const attention *a, block_form form) {
    const int64_t size = form == FORM_CODED ? a->k->ne[0] / COLUMN_WIDTH * sizeof(query_block)
                                            : padded_width(a->k) * sizeof(float);
    return ceil_div(block_room(a, form) * size, VEC_BYTES);
}

INLINE int64_t sum_vectors(const attention *a, block_form form) {
    return block_room(a, form) * padded_width(a->v) / LANES;
}

INLINE const char *query_row(const attention *a, attention_row row) {
    const sim_tensor *q = a->q;
    return (char *)q->data + row.query * q->nb[1] + row.head * q->nb[2] + row.batch * q->nb[3];
}

INLINE char *output_row(const attention *a, attention_row row) {
    const sim_tensor *out = a->out;
    return (char *)out->data + row.head * out->nb[1] + row.query * out->nb[2] +
           row.batch * out->nb[3];
}

/* For a block that has its memory, form and places. */
void start_block(const attention *a, const block_buffers *buffers, row_block *block)
    PER_TARGET(start_block);

/* A masked key whose K or V is not finite may spoil a row here, unless the whole block hides it. */
void attend_tile(const attention *a, block_buffers *buffers, const key_tile *tile,
                 row_block *blocks, int count) PER_TARGET(attend_tile);

/* Writes the rows' partial results, one after another. */
void collect_block(const attention *a, const row_block *block, float *partials)
    PER_TARGET(collect_block);
