#include "ops/attention/block.h"

#include <float.h>

#include "kernels/outer_product.h"
#include "ops/attention/coded_block.h"

INLINE int64_t staged_stride(const sim_tensor *t) { return staged_row_stride(t->ne[0]); }
INLINE bool is_few(const row_block *b) { return b->form == FORM_FEW; }
INLINE bool is_coded(const row_block *b) { return b->form == FORM_CODED; }
INLINE int softmax_count(const row_block *b) { return is_coded(b) ? b->rows : PANEL_VECTORS; }
INLINE int vectors_of(const row_block *b) { return is_few(b) ? 1 : (int)ceil_div(b->rows, LANES); }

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

static void stage_queries(const attention *a, float *rows, const row_block *b) {
    const sim_tensor *q = a->q;
    const int64_t width = padded_width(q), lanes = is_few(b) ? b->rows : round_up(b->rows, LANES);
    const float scale = (float)a->params[ATTENTION_SCALE];
    for (int r = 0; r < lanes && width; r++) {
        const attention_row place = b->places[min64(r, b->rows - 1)];
        float *row = rows + r * width;
        vf32_store(row + width - LANES, (vf32){0});
        read_query(a, place, row);
        for (int64_t i = 0; i < width / LANES; i++)
            *(is_few(b) ? b->q + i * FEW_QUERIES + r : (vf32 *)row + i) = ((vf32 *)row)[i] * scale;
    }
    if (!is_few(b)) transpose_floats(rows, width, (float *)b->q, PANEL_ROWS, lanes, width);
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
    (is_coded(b) ? round_block_queries : stage_queries)(a, buffers->rows, b);
}

/* Lays the terms for `count` keys out as the logits are. Gives whether any row sees any. */
static bool gather_bias(const attention *a, const block_buffers *buffers, const row_block *b,
                        int64_t first, int64_t count) {
    float (*terms)[MAX_TILE_KEYS] = (void *)buffers->terms;
    float *restrict bias = (float *)buffers->bias;
    bool seen = false;
    for (int r = 0; r < b->rows; r++)
        seen |= mask_terms(a, &b->maskings[r], first, count, terms[r]);
    for (int r = b->rows; r % (is_few(b) ? FEW_QUERIES : LANES); r++)
        memcpy(terms[r], terms[r - b->rows], round_up(count, LANES) * sizeof(float));
    if (!is_few(b)) transpose_floats(*terms, MAX_TILE_KEYS, bias, PANEL_ROWS, b->rows, count);
    for (int64_t key = 0; is_few(b) && key < round_up(count, LANES); key++) {
        UNROLL
        for (int r = 0; r < FEW_QUERIES; r++) bias[key * FEW_QUERIES + r] = terms[r][key];
    }
    return seen;
}

/* Whether the gathered terms for `count` keys hide none from any row, even by a finite amount. */
static bool hides_nothing(const block_buffers *buffers, const row_block *b, int64_t count) {
    enum { LOWEST_FELT_TERM = -64 };
    vi32 low = {0};
    for (int64_t key = 0; key < count; key++)
        for (int i = 0; i < vectors_of(b); i++)
            low |= buffers->bias[key * PANEL_VECTORS + i] < (float)LOWEST_FELT_TERM;
    return !vi32_any(low);
}

/* Turns the logits of `keys` keys into weights. Those from `biased` on take the bias. With
 * `shorts`, the weights go to its panel. */
static void weigh(const attention *a, const block_buffers *buffers, row_block *b, int64_t keys,
                  int64_t biased, short_tile *shorts) {
    const int64_t line_keys = is_few(b) ? LINE_KEYS : 1, stride = is_few(b) ? 1 : PANEL_VECTORS;
    const int64_t lines = is_few(b) ? ceil_div(keys, LINE_KEYS) : keys;
    const float cap = (float)a->params[ATTENTION_SOFTCAP];
    for (int i = 0; i < vectors_of(b); i++) {
        const vector_column logits = {buffers->logits + i, lines, stride};
        if (cap) cap_logits(logits, cap);
        const vf32 *bias = buffers->bias + i;
        for (int64_t line = biased / line_keys; biased < keys && line < lines;
             line++, bias += stride)
            logits.data[line * stride] += *bias;
        if (is_few(b) && keys % LINE_KEYS)
            logits.data[lines - 1] =
                vf32_pad(logits.data[lines - 1], keys % LINE_KEYS * FEW_QUERIES, -INFINITY);
        const vf32 shrink =
            shorts ? weigh_in_shorts(logits, &b->softmax[i], &shorts->values, &shorts->panel, i)
                   : weigh_logits(logits, is_few(b) ? ONE_IN_EACH_QUAD : ONE_LANE, &b->softmax[i]);
        if (!vi32_any(shrink != 1)) continue;
        vf32 *end = b->sums + sum_vectors(a, b->form);
        for (int r = 0; r < (is_few(b) ? b->rows : 1); r++) {
            const vf32 factor = is_few(b) ? vf32_splat(shrink[r]) : shrink;
            for (vf32 *sum = b->sums + i + r; sum < end;
                 sum += is_few(b) ? FEW_QUERIES : PANEL_VECTORS)
                *sum *= factor;
        }
    }
}

INLINE matrix_block some_keys(matrix_block tile, int64_t first, int64_t count) {
    tile.data += first * tile.row_stride;
    tile.rows = count;
    return tile;
}

static matrix_block staged(const matrix_block *stored, float *to) {
    const int64_t stride = staged_row_stride(stored->depth);
    rows_to_f32(stored, to, stride / sizeof(float));
    return (matrix_block){(char *)to, TYPE_f32, stored->rows, stored->depth, stride, sizeof(float)};
}

/* K is read key by key and V column by column, but packed rows are best fetched in their order. */
static fetch_pattern pattern_for(const matrix_block *stored, const char *next, bool packed,
                                 bool by_column) {
    const int64_t step = row_bytes(stored->type, 32);
    if (!packed) return (fetch_pattern){(uintptr_t)next, stored->row_stride, step};
    if (by_column && stored->type != TYPE_f32)
        return (fetch_pattern){(uintptr_t)next, step, step * stored->rows};
    return (fetch_pattern){(uintptr_t)next, row_bytes(stored->type, stored->depth), step};
}

static lookahead lookahead_for(const matrix_block *stored, const char *next, int64_t turns) {
    return look_at(next, row_bytes(stored->type, stored->depth), stored->row_stride, stored->rows,
                   turns);
}

static lookahead coded_lookahead(const key_tile *tile, const matrix_block *stored, const char *next,
                                 int64_t turns) {
    const int64_t size = row_bytes(stored->type, stored->depth);
    return look_at(next, size, tile->next_is_packed ? size : stored->row_stride, stored->rows,
                   stored->depth / COLUMN_WIDTH * turns);
}

static void attend_in_floats(const attention *a, const block_buffers *buffers, row_block *b,
                             const matrix_block kv[2], int64_t biased, lookahead next[2]) {
    const matrix_block *k = kv, *v = kv + 1;
    vf32 *logits = buffers->logits;
    outer_product(WORDS_F32,
                  &(weight_panels){(char *)b->q, TYPE_f32, b->rows, k->depth, PANEL_BYTES, 0},
                  &(word_rows){k->data, k->rows, k->row_stride, sizeof(float)},
                  &(sum_block){(char *)logits, PANEL_BYTES, false}, next);
    weigh(a, buffers, b, k->rows, biased, NULL);
    outer_product(WORDS_F32,
                  &(weight_panels){(char *)logits, TYPE_f32, b->rows, k->rows, PANEL_BYTES, 0},
                  &(word_rows){v->data, v->depth, sizeof(float), v->row_stride},
                  &(sum_block){(char *)b->sums, PANEL_BYTES, true}, next + 1);
}

/* Gives false, having done nothing, where the logits would be too coarse. */
static bool attend_in_shorts(const attention *a, const block_buffers *buffers, row_block *b,
                             short_tile *shorts, int64_t biased, lookahead next[2]) {
    shorts->panel.vectors = vectors_of(b);
    if (!round_queries(b->q, &shorts->keys, &shorts->panel)) return false;
    score_in_shorts(&shorts->panel, &shorts->keys, buffers->logits, next);
    weigh(a, buffers, b, shorts->keys.keys, biased, shorts);
    add_in_shorts(&shorts->panel, &shorts->values, b->sums, next + 1);
    return true;
}

/* The partial results since the last were banked. */
static void collect_recent(const attention *a, const row_block *b, float *partials) {
    const int64_t width = padded_width(a->v), size = partial_size(a);
    if (is_coded(b)) collect_coded_sums(a, b, partials);
    if (b->form == FORM_PANEL)
        transpose_floats((float *)b->sums, PANEL_ROWS, partials, size, width, b->rows);
    const vf32 folded = (vf32)vec_fold_quads(FOLD_SUM, (vu32)b->softmax->sum);
    for (int r = 0; r < b->rows; r++, partials += size) {
        for (int64_t i = 0; is_few(b) && i < width / LANES; i++)
            ((vf32 *)partials)[i] = b->sums[i * FEW_QUERIES + r];
        const running_softmax *softmax = &b->softmax[is_coded(b) ? r : r / LANES];
        partials[width + PARTIAL_TOP] = softmax->top[r % LANES];
        partials[width + PARTIAL_SUM] = is_coded(b) ? vf32_sum(softmax->sum)
                                        : is_few(b) ? folded[r]
                                                    : softmax->sum[r % LANES];
    }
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
    collect_recent(a, b, spare_rows);
    add_to_bank(a, b, spare_rows);
    memset(b->sums, 0, sum_vectors(a, b->form) * VEC_BYTES);
    for (int i = 0; i < softmax_count(b); i++) b->softmax[i].sum = (vf32){0};
}

void attend_tile(const attention *a, const block_buffers *buffers, key_tile tile, row_block *blocks,
                 int count) {
    matrix_block all_k = tile.k, all_v = tile.v;
    short_tile shorts = buffers->shorts;
    bool ready = !a->stages, rounds = a->rounds, rounded = false;
    lookahead next[2];
    if (is_coded(blocks))
        next[0] = coded_lookahead(&tile, &tile.k, tile.next_k,
                                  count * code_turns(blocks->rows, tile.k.rows)),
        next[1] = coded_lookahead(&tile, &tile.v, tile.next_v,
                                  count * code_turns(blocks->rows, COLUMN_WIDTH));
    else if (!is_few(blocks))
        next[0] = lookahead_for(&tile.k, tile.next_k, count * tile.k.rows / OUTER_COLUMNS + 1),
        next[1] = lookahead_for(&tile.v, tile.next_v, count * tile.v.depth / OUTER_COLUMNS + 1);
    for (row_block *b = blocks; b < blocks + count; b++) {
        const int64_t first = max64(tile.first, b->begin);
        const int64_t keys = min64(tile.first + tile.k.rows, b->end) - first;
        if (keys <= 0) continue;
        int64_t biased = first < b->clear_begin ? 0 : max64(0, b->clear_end - first);
        if (biased < keys && !is_coded(b)) {
            biased &= -LINE_KEYS;
            if (!gather_bias(a, buffers, b, first + biased, keys - biased) && !biased) continue;
        }
        if (!ready) {
            all_k = staged(&tile.k, buffers->keys);
            all_v = staged(&tile.v, buffers->values);
        }
        ready = true;
        if (b->tiles && b->tiles % BANK_TILES == 0) bank_sums(a, b, buffers->rows);
        b->tiles++;
        const matrix_block k = some_keys(all_k, first - tile.first, keys),
                           v = some_keys(all_v, first - tile.first, keys);
        if (is_coded(b)) {
            attend_by_codes(a, buffers, b, (matrix_block[]){k, v}, first, next);
        } else if (is_few(b)) {
            score_keys(&k, pattern_for(&tile.k, tile.next_k, tile.next_is_packed, false), b->q,
                       b->rows, buffers->logits);
            weigh(a, buffers, b, keys, biased, NULL);
            add_values(&v, pattern_for(&tile.v, tile.next_v, tile.next_is_packed, !a->stages),
                       (float *)buffers->logits, b->rows, b->sums);
        } else {
            const bool whole =
                rounds && keys == tile.k.rows && hides_nothing(buffers, b, keys - biased);
            if (whole && !rounded) rounds = rounded = round_tile(&k, &v, &shorts);
            if (!rounds || !whole || !attend_in_shorts(a, buffers, b, &shorts, biased, next))
                attend_in_floats(a, buffers, b, (matrix_block[]){k, v}, biased, next);
        }
    }
}

void collect_block(const attention *a, const row_block *b, float *partials) {
    collect_recent(a, b, partials);
    if (b->tiles <= BANK_TILES) return;
    add_to_bank(a, b, partials);
    const int64_t size = partial_size(a), used = padded_width(a->v) + PARTIAL_SUM + 1;
    for (int64_t row = 0; row < b->rows * size; row += size)
        for (int64_t i = row; i < row + used; i++) partials[i] = (float)b->bank[i];
}
