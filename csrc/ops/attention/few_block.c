/* A block of up to four rows, on few_queries.h. */
#include "ops/attention/forms.h"

static void take_queries(const attention *a, float *spare_row, const row_block *b) {
    const int64_t vectors = padded_width(a->q) / LANES;
    const float scale = (float)a->params[ATTENTION_SCALE];
    for (int r = 0; r < b->rows; r++) {
        const float *row = query_floats(a, b->places[r], spare_row);
        vf32 *to = b->q + r;
        for (int64_t i = 0; i < vectors; i++, to += FEW_QUERIES)
            *to = vf32_load(row + i * LANES) * scale;
    }
}

/* For the next tile, during the product with K (0) or with V (1). Where K and V lie alike, they are
 * the two streams, and each product fetches half of the keys. Otherwise each product fetches for
 * itself, and the streams take the keys in turn. */
INLINE fetch_pattern pattern_for(const key_tile *tile, int product) {
    const matrix_block *k = &tile->k, *v = &tile->v, *own = product ? v : k;
    const uintptr_t next_k = (uintptr_t)tile->next_k, next_v = (uintptr_t)tile->next_v;
    const int64_t step = row_bytes(own->type, 32), run = ceil_div(own->depth, 32);
    const int64_t stride =
        tile->next_is_packed ? row_bytes(own->type, own->depth) : own->row_stride;
    if (k->type == v->type && k->depth == v->depth && k->row_stride == v->row_stride)
        return (fetch_pattern){next_k + product * (k->rows / 2) * stride, next_v - next_k, step,
                               run, stride - run * step};
    return (fetch_pattern){product ? next_v : next_k, stride, step, run, 2 * stride - run * step};
}

/* Lays the terms out as the logits are. */
static void interleave_terms(term_line *terms, int64_t count, float *restrict bias) {
    for (int64_t key = 0; key < round_up(count, LANES); key++) {
        UNROLL
        for (int r = 0; r < FEW_QUERIES; r++) bias[key * FEW_QUERIES + r] = terms[r][key];
    }
}

static void attend(const attention *a, block_buffers *buffers, tile_visit *visit, row_block *b,
                   const key_range *keys) {
    if (keys->biased < keys->count) {
        term_line *terms = (term_line *)buffers->terms;
        if (!gather_terms(a, b, keys, FEW_QUERIES, terms)) return;
        interleave_terms(terms, keys->count - keys->biased, (float *)buffers->bias);
    }
    matrix_block k, v;
    find_keys(a, buffers, visit, keys, &k, &v);
    const fetch_pattern next[] = {pattern_for(visit->tile, 0), pattern_for(visit->tile, 1)};
    score_keys(&k, next, b->q, b->rows, buffers->logits);

    const vector_column logits = {buffers->logits, ceil_div(keys->count, LINE_KEYS), 1};
    adjust_logits(a, logits, buffers->bias, ceil_div(keys->biased, LINE_KEYS));
    vf32 *last = logits.data + logits.count - 1;
    if (keys->count % LINE_KEYS)
        *last = vf32_pad(*last, keys->count % LINE_KEYS * FEW_QUERIES, -INFINITY);
    const vf32 shrink = weigh_logits(logits, ONE_IN_EACH_QUAD, b->softmax);
    for (int r = 0; r < b->rows && vi32_any(shrink != 1); r++)
        shrink_sums((vector_column){b->sums + r, padded_width(a->v) / LANES, FEW_QUERIES},
                    vf32_splat(shrink[r]));
    add_values(&v, next + 1, (float *)logits.data, b->rows, b->sums);
}

static void collect(const attention *a, const row_block *b, float *partials) {
    const int64_t width = padded_width(a->v);
    const vf32 totals = (vf32)vec_fold_quads(FOLD_SUM, (vu32)b->softmax->sum);
    for (int r = 0; r < b->rows; r++, partials += partial_size(a)) {
        const vf32 *sum = b->sums + r;
        for (int64_t i = 0; i < width; i += LANES, sum += FEW_QUERIES)
            vf32_store(partials + i, *sum);
        partials[width + PARTIAL_TOP] = b->softmax->top[r];
        partials[width + PARTIAL_SUM] = totals[r];
    }
}

const form_steps few_steps = {take_queries, NULL, attend, collect};
