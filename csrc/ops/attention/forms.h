/* The steps in which the forms of a block differ, and what those share. */
#pragma once

#include "ops/attention/block.h"

/* A tile, and what the blocks that have met it leave for the next ones. */
typedef struct {
    const key_tile *tile;
    bool is_staged;
    matrix_block k, v; /* as the kernels read them, once staged */
    lookahead next[2]; /* of K and of V */
    bool is_rounded, has_short_values;
} tile_visit;

/* The keys of a tile that a block may see. Those from the `biased`th on have terms to add. */
typedef struct {
    int64_t first, count, biased;
} key_range;

typedef struct {
    /* Fills b->q. `spare_rows` has room for the block's queries. */
    void (*take_queries)(const attention *a, float *spare_rows, const row_block *b);
    void (*start_visit)(tile_visit *visit, const row_block *blocks, int count); /* optional */
    void (*attend)(const attention *a, block_buffers *buffers, tile_visit *visit, row_block *b,
                   const key_range *keys);
    /* Writes the rows' partial results since the last were banked. */
    void (*collect)(const attention *a, const row_block *b, float *partials);
} form_steps;

extern const form_steps panel_steps PER_TARGET(panel_steps);
extern const form_steps few_steps PER_TARGET(few_steps);
extern const form_steps coded_steps PER_TARGET(coded_steps);

/* As whole vectors of f32, padded with zeros: where it lies, or else in `spare_row`. */
INLINE const float *query_floats(const attention *a, attention_row row, float *spare_row) {
    const sim_tensor *q = a->q;
    const bool has_rest = q->ne[0] % LANES;
    if (q->type == TYPE_f32 && rows_are_dense(q) && !has_rest)
        return (const float *)query_row(a, row);
    if (has_rest) vf32_store(spare_row + padded_width(q) - LANES, (vf32){0});
    row_to_f32(q->type, query_row(a, row), q->nb[0], spare_row, q->ne[0]);
    return spare_row;
}

INLINE matrix_block staged(const matrix_block *stored, float *to) {
    const int64_t stride = staged_row_stride(stored->depth);
    rows_to_f32(stored, to, stride / sizeof(float));
    return (matrix_block){(char *)to, TYPE_f32, stored->rows, stored->depth, stride, sizeof(float)};
}

/* Whether each value is the first whole vectors of its key, as in latent attention. */
INLINE bool values_are_in_keys(const key_tile *tile) {
    const matrix_block *k = &tile->k, *v = &tile->v;
    return v->data == k->data && v->type == k->type && v->row_stride == k->row_stride &&
           v->depth_stride == k->depth_stride && v->depth <= k->depth && v->depth % LANES == 0;
}

/* Gives K and V for these keys, as the kernels read them. */
INLINE void find_keys(const attention *a, const block_buffers *buffers, tile_visit *visit,
                      const key_range *keys, matrix_block *k, matrix_block *v) {
    const key_tile *tile = visit->tile;
    if (a->stages && !visit->is_staged) {
        visit->k = staged(&tile->k, buffers->keys);
        visit->v = values_are_in_keys(tile) ? visit->k : staged(&tile->v, buffers->values);
        visit->v.depth = tile->v.depth;
        visit->is_staged = true;
    }
    *k = a->stages ? visit->k : tile->k, *v = a->stages ? visit->v : tile->v;
    k->data += (keys->first - tile->first) * k->row_stride;
    v->data += (keys->first - tile->first) * v->row_stride;
    k->rows = v->rows = keys->count;
}

typedef float term_line[MAX_TILE_KEYS];

/* A line of terms for each row's biased keys, repeated up to a multiple of `lanes` rows. Gives
 * whether any row sees any key of the range. */
INLINE bool gather_terms(const attention *a, const row_block *b, const key_range *keys, int lanes,
                         term_line *terms) {
    const int64_t count = keys->count - keys->biased;
    bool seen = keys->biased;
    for (int r = 0; r < b->rows; r++)
        seen |= mask_terms(a, &b->maskings[r], keys->first + keys->biased, count, terms[r]);
    for (int r = b->rows; r % lanes; r++)
        memcpy(terms[r], terms[r - b->rows], round_up(count, LANES) * sizeof(float));
    return seen;
}

/* Applies the softcap, and adds the bias to the lines from `biased` on. */
INLINE void adjust_logits(const attention *a, vector_column logits, const vf32 *bias,
                          int64_t biased) {
    const float cap = (float)a->params[ATTENTION_SOFTCAP];
    if (cap) cap_logits(logits, cap);
    for (int64_t line = biased; line < logits.count; line++, bias += logits.stride)
        logits.data[line * logits.stride] += *bias;
}

INLINE void shrink_sums(vector_column sums, vf32 factor) {
    for (vf32 *sum = sums.data; sums.count--; sum += sums.stride) *sum *= factor;
}
