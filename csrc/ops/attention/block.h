/* A block of rows on its way through the keys. */
#pragma once

#include "kernels/online_softmax.h"
#include "ops/attention/key_tile.h"
#include "ops/attention/short_tile.h"

enum { BANK_TILES = 32 };

/* Queries and sums lie across the lanes, a panel's width for each element, or else as
 * few_queries.h has them. */
typedef struct {
    running_softmax softmax[PANEL_VECTORS];
    vf32 *q, *sums;
    /* Every BANK_TILES tiles, the partial results move here, so that no f32 sum runs long. */
    double *bank;
    int64_t tiles;
    bool few;
    int rows;
    /* No row sees a key outside [begin, end); all see [clear_begin, clear_end), adding nothing. */
    int64_t begin, end, clear_begin, clear_end;
    attention_row places[PANEL_ROWS];
    row_masking maskings[PANEL_ROWS];
} row_block;

/* A thread's buffers, which hold nothing from one call to the next. */
typedef struct {
    float *rows; /* a block's, of q or of partial results */
    float *keys, *values;
    char *listed; /* for tile_of */
    float *terms;
    vf32 *logits, *bias;
    short_tile shorts;
} block_buffers;

/* What a row has gathered is its weighted sum of values, padded, and then these. */
enum { PARTIAL_TOP, PARTIAL_SUM };
INLINE int64_t padded_width(const sim_tensor *t) { return round_up(t->ne[0], LANES); }
INLINE int64_t partial_size(const attention *a) { return padded_width(a->v) + LANES; }

block_buffers take_buffers(const attention *a, scratch_layout *layout) PER_TARGET(take_buffers);

/* Vectors in a block's q or sums, for the rows of K or V. */
INLINE int64_t block_vectors(bool few, const sim_tensor *t) {
    return padded_width(t) * (few ? FEW_QUERIES : PANEL_ROWS) / LANES;
}

/* For a block that has its memory, form and places. */
void start_block(const attention *a, const block_buffers *buffers, row_block *block)
    PER_TARGET(start_block);

/* A masked key whose K or V is not finite may spoil a row here, unless the whole block hides it. */
void attend_tile(const attention *a, const block_buffers *buffers, key_tile tile, row_block *blocks,
                 int count) PER_TARGET(attend_tile);

/* Writes the rows' partial results, one after another. */
void collect_block(const attention *a, const row_block *block, float *partials)
    PER_TARGET(collect_block);
