#include "ops/attention/block.h"

#include <float.h>

#include "ops/attention/forms.h"

static const form_steps *const forms[] = {
    [FORM_PANEL] = &panel_steps, [FORM_FEW] = &few_steps, [FORM_CODED] = &coded_steps};

INLINE int64_t staged_stride(const sim_tensor *t) { return staged_row_stride(t->ne[0]); }
INLINE int softmax_count(const row_block *b) {
    return b->form == FORM_CODED ? b->rows : PANEL_VECTORS;
}

block_buffers take_buffers(const attention *a, scratch_layout *layout) {
    const int64_t rows = max64(FEW_QUERIES, a->block_rows), staged = a->stages * a->long_tile_keys;
    block_buffers b;
    b.rows =
        scratch_take(layout, rows * max64(padded_width(a->k), partial_size(a)) * sizeof(float));
    b.keys = scratch_take(layout, staged * staged_stride(a->k));
    b.values = scratch_take(layout, staged * staged_stride(a->v));
    b.listed = scratch_take(layout, listed_tile_size(a));
    b.terms = scratch_take(layout, rows * MAX_TILE_KEYS * sizeof(float));
    b.logits = scratch_take(layout, rows * MAX_TILE_KEYS * sizeof(float));
    b.bias = scratch_take(layout, rows * MAX_TILE_KEYS * sizeof(float));
    b.shorts = take_short_tile(a, layout);
    b.column = scratch_take(layout, a->form == FORM_CODED ? sizeof(code_column) : 0);
    return b;
}

void start_block(const attention *a, const block_buffers *buffers, row_block *b) {
    b->begin = b->clear_end = a->keys;
    b->end = b->clear_begin = b->tiles = 0;
    for (int r = 0; r < b->rows; r++) {
        const key_span span = (b->maskings[r] = masking_of(a, b->places[r])).span;
        b->clear_begin = max64(b->clear_begin, span.begin);
        b->clear_end = min64(b->clear_end, span.clear_end);
        if (span.begin >= span.end) continue;
        b->begin = min64(b->begin, span.begin);
        b->end = max64(b->end, span.end);
    }
    for (int i = 0; i < softmax_count(b); i++)
        b->softmax[i] = (running_softmax){vf32_splat(-FLT_MAX), {0}};
    memset(b->sums, 0, sum_vectors(a, b->form) * VEC_BYTES);
    forms[b->form]->take_queries(a, buffers->rows, b);
}

static void add_to_bank(const attention *a, const row_block *b, const float *partials) {
    const int64_t width = padded_width(a->v), size = partial_size(a);
    const bool is_empty = b->tiles == BANK_TILES;
    if (is_empty) memset(b->bank, 0, b->rows * size * sizeof(double));
    for (double *bank = b->bank; bank < b->bank + b->rows * size; bank += size, partials += size) {
        const double top = partials[width + PARTIAL_TOP];
        const double shrink = is_empty ? 0 : exp(bank[width + PARTIAL_TOP] - top);
        for (int64_t i = 0; i < width; i++) bank[i] = bank[i] * shrink + partials[i];
        bank[width + PARTIAL_SUM] =
            bank[width + PARTIAL_SUM] * shrink + partials[width + PARTIAL_SUM];
        bank[width + PARTIAL_TOP] = top;
    }
}

static void bank_sums(const attention *a, row_block *b, float *spare_rows) {
    forms[b->form]->collect(a, b, spare_rows);
    add_to_bank(a, b, spare_rows);
    memset(b->sums, 0, sum_vectors(a, b->form) * VEC_BYTES);
    for (int i = 0; i < softmax_count(b); i++) b->softmax[i].sum = (vf32){0};
}

void attend_tile(const attention *a, block_buffers *buffers, const key_tile *tile,
                 row_block *blocks, int count) {
    const form_steps *form = forms[blocks->form];
    tile_visit visit;
    visit.tile = tile, visit.is_staged = visit.is_rounded = false;
    if (form->start_visit) form->start_visit(&visit, blocks, count);
    for (row_block *b = blocks; b < blocks + count; b++) {
        const int64_t first = max64(tile->first, b->begin);
        const int64_t keys = min64(tile->first + tile->k.rows, b->end) - first;
        if (keys <= 0) continue;
        if (b->tiles && b->tiles % BANK_TILES == 0) bank_sums(a, b, buffers->rows);
        b->tiles++;
        const int64_t clear = first < b->clear_begin ? 0 : max64(0, b->clear_end - first);
        form->attend(a, buffers, &visit, b,
                     &(key_range){first, keys, clear < keys ? clear & -LINE_KEYS : keys});
    }
}

void collect_block(const attention *a, const row_block *b, float *partials) {
    forms[b->form]->collect(a, b, partials);
    if (b->tiles <= BANK_TILES) return;
    add_to_bank(a, b, partials);
    const int64_t size = partial_size(a), used = padded_width(a->v) + PARTIAL_SUM + 1;
    for (int64_t row = 0; row < b->rows * size; row += size)
        for (int64_t i = row; i < row + used; i++) partials[i] = (float)b->bank[i];
}
