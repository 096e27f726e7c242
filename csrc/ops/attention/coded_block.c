/* A block that reads a block-type cache by its codes, on code_product.h. Queries and sums lie
 * column by column, and within a column row by row. */
#include "ops/attention/forms.h"

INLINE int64_t columns_of(const sim_tensor *t) { return t->ne[0] / COLUMN_WIDTH; }

INLINE query_block *queries_of(const row_block *b, int64_t column) {
    return (query_block *)b->q + column * b->rows;
}

INLINE float *sums_of(const row_block *b, int64_t column, int row) {
    return (float *)b->sums + (column * b->rows + row) * COLUMN_WIDTH;
}

static void take_queries(const attention *a, float *spare_row, const row_block *b) {
    for (int r = 0; r < b->rows; r++) {
        const float *row = query_floats(a, b->places[r], spare_row);
        for (int64_t c = 0; c < columns_of(a->k); c++)
            round_query_block(row + c * COLUMN_WIDTH, (float)a->params[ATTENTION_SCALE],
                              queries_of(b, c) + r);
    }
}

static lookahead lookahead_for(const key_tile *tile, const matrix_block *stored, const char *next,
                               int64_t column_turns) {
    const int64_t size = row_bytes(stored->type, stored->depth);
    return look_at(next, size, tile->next_is_packed ? size : stored->row_stride, stored->rows,
                   stored->depth / COLUMN_WIDTH * column_turns);
}

static void start_visit(tile_visit *visit, const row_block *blocks, int count) {
    const key_tile *tile = visit->tile;
    visit->next[0] =
        lookahead_for(tile, &tile->k, tile->next_k, count * code_turns(blocks->rows, tile->k.rows));
    visit->next[1] =
        lookahead_for(tile, &tile->v, tile->next_v, count * code_turns(blocks->rows, COLUMN_WIDTH));
}

static void weigh_row(const attention *a, const block_buffers *buffers, row_block *b, int r,
                      int64_t first, int64_t keys) {
    const vector_column logits = {((key_line *)buffers->logits)[r],
                                  round_up(keys, COLUMN_WIDTH) / LANES, 1};
    const float cap = (float)a->params[ATTENTION_SOFTCAP];
    if (cap) cap_logits(logits, cap);
    const key_span span = b->maskings[r].span;
    if (first < span.begin || first + keys > span.clear_end) {
        mask_terms(a, &b->maskings[r], first, keys, buffers->terms);
        for (int64_t i = 0; i * LANES < keys; i++) logits.data[i] += ((vf32 *)buffers->terms)[i];
    }
    for (int64_t i = keys / LANES; i < logits.count; i++)
        logits.data[i] = vf32_pad(logits.data[i], keys - i * LANES, -INFINITY);
    const vf32 shrink = weigh_logits(logits, ALL_LANES, &b->softmax[r]);
    for (int64_t c = 0; shrink[0] != 1 && c < columns_of(a->v); c++) {
        UNROLL
        for (int i = 0; i < COLUMN_WIDTH / LANES; i++) ((vf32 *)sums_of(b, c, r))[i] *= shrink;
    }
}

static void attend(const attention *a, block_buffers *buffers, tile_visit *visit, row_block *b,
                   const key_range *keys) {
    matrix_block k, v;
    find_keys(a, buffers, visit, keys, &k, &v);
    key_line *logits = (key_line *)buffers->logits;
    memset(logits, 0, b->rows * sizeof *logits);
    for (int64_t c = 0; c < columns_of(a->k); c++) {
        unpack_keys(&k, c, buffers->column);
        score_column(buffers->column, queries_of(b, c), b->rows, logits, visit->next);
    }
    for (int r = 0; r < b->rows; r++) weigh_row(a, buffers, b, r, keys->first, keys->count);
    for (int64_t c = 0; c < columns_of(a->v); c++) {
        unpack_values(&v, c, buffers->column);
        add_column(buffers->column, logits, b->rows, sums_of(b, c, 0), visit->next + 1);
    }
}

static void collect(const attention *a, const row_block *b, float *partials) {
    for (int r = 0; r < b->rows; r++, partials += partial_size(a)) {
        for (int64_t c = 0; c < columns_of(a->v); c++) {
            UNROLL
            for (int i = 0; i < COLUMN_WIDTH; i += 4)
                memcpy(partials + c * COLUMN_WIDTH + i, sums_of(b, c, r) + value_lane(i),
                       4 * sizeof(float));
        }
        partials[padded_width(a->v) + PARTIAL_TOP] = b->softmax[r].top[0];
        partials[padded_width(a->v) + PARTIAL_SUM] = vf32_sum(b->softmax[r].sum);
    }
}

const form_steps coded_steps = {take_queries, start_visit, attend, collect};
