/* Queries and sums lie column by column, and within a column row by row. */
#include "ops/attention/coded_block.h"

INLINE int64_t columns_of(const sim_tensor *t) { return t->ne[0] / COLUMN_WIDTH; }

INLINE query_block *queries_of(const row_block *b, int64_t column) {
    return (query_block *)b->q + column * b->rows;
}

INLINE float *sums_of(const row_block *b, int64_t column, int row) {
    return (float *)b->sums + (column * b->rows + row) * COLUMN_WIDTH;
}

void round_block_queries(const attention *a, float *spare_row, const row_block *b) {
    for (int r = 0; r < b->rows; r++) {
        read_query(a, b->places[r], spare_row);
        for (int64_t c = 0; c < columns_of(a->k); c++)
            round_query_block(spare_row + c * COLUMN_WIDTH, (float)a->params[ATTENTION_SCALE],
                              queries_of(b, c) + r);
    }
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

void attend_by_codes(const attention *a, const block_buffers *buffers, row_block *b,
                     const matrix_block kv[2], int64_t first, lookahead next[2]) {
    key_line *logits = (key_line *)buffers->logits;
    memset(logits, 0, b->rows * sizeof *logits);
    for (int64_t c = 0; c < columns_of(a->k); c++) {
        unpack_keys(kv, c, buffers->column);
        score_column(buffers->column, queries_of(b, c), b->rows, logits, next);
    }
    for (int r = 0; r < b->rows; r++) weigh_row(a, buffers, b, r, first, kv->rows);
    for (int64_t c = 0; c < columns_of(a->v); c++) {
        unpack_values(kv + 1, c, buffers->column);
        add_column(buffers->column, logits, b->rows, sums_of(b, c, 0), next + 1);
    }
}

void collect_coded_sums(const attention *a, const row_block *b, float *partials) {
    for (int r = 0; r < b->rows; r++, partials += partial_size(a))
        for (int64_t c = 0; c < columns_of(a->v); c++) {
            UNROLL
            for (int i = 0; i < COLUMN_WIDTH; i += 4)
                memcpy(partials + c * COLUMN_WIDTH + i, sums_of(b, c, r) + value_lane(i),
                       4 * sizeof(float));
        }
}
