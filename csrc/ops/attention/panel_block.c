/* A block whose rows lie across the lanes, on outer_product.h or short_product.h. */
#include "kernels/outer_product.h"
#include "ops/attention/forms.h"

INLINE int vectors_of(const row_block *b) { return (int)ceil_div(b->rows, LANES); }

static void take_queries(const attention *a, float *spare_rows, const row_block *b) {
    const int64_t width = padded_width(a->q);
    const float scale = (float)a->params[ATTENTION_SCALE];
    for (int first = 0; first < b->rows; first += LANES) {
        const float *rows[LANES];
        for (int r = 0; r < LANES; r++)
            rows[r] = first + r < b->rows
                          ? query_floats(a, b->places[first + r], spare_rows + r * width)
                          : rows[r - 1];
        vf32 *to = b->q + first / LANES;
        for (int64_t i = 0; i < width; i += LANES) {
            vu32 square[LANES];
            UNROLL
            for (int r = 0; r < LANES; r++) square[r] = (vu32)(vf32_load(rows[r] + i) * scale);
            vu32_transpose(square);
            UNROLL
            for (int r = 0; r < LANES; r++, to += PANEL_VECTORS) *to = (vf32)square[r];
        }
    }
}

static lookahead lookahead_for(const matrix_block *stored, const char *next, int64_t turns) {
    return look_at(next, row_bytes(stored->type, stored->depth), stored->row_stride, stored->rows,
                   turns);
}

static void start_visit(tile_visit *visit, const row_block *blocks, int count) {
    (void)blocks;
    const key_tile *tile = visit->tile;
    visit->next[0] =
        lookahead_for(&tile->k, tile->next_k, count * tile->k.rows / OUTER_COLUMNS + 1);
    visit->next[1] =
        lookahead_for(&tile->v, tile->next_v, count * tile->v.depth / OUTER_COLUMNS + 1);
}

/* Whether the bias of `count` keys hides none from any row, even by a finite amount. */
static bool hides_nothing(const vf32 *bias, const row_block *b, int64_t count) {
    enum { LOWEST_FELT_TERM = -64 };
    vi32 low = {0};
    for (int64_t key = 0; key < count; key++)
        for (int i = 0; i < vectors_of(b); i++)
            low |= bias[key * PANEL_VECTORS + i] < (float)LOWEST_FELT_TERM;
    return !vi32_any(low);
}

static void score_in_floats(const row_block *b, const matrix_block *k, vf32 *logits,
                            lookahead *next) {
    outer_product(WORDS_F32,
                  &(weight_panels){(char *)b->q, TYPE_f32, b->rows, k->depth, PANEL_BYTES, 0},
                  &(word_rows){k->data, k->rows, k->row_stride, sizeof(float)},
                  &(sum_block){(char *)logits, PANEL_BYTES, false}, next);
}

static void add_in_floats(const row_block *b, const matrix_block *v, const vf32 *weights,
                          lookahead *next) {
    outer_product(WORDS_F32,
                  &(weight_panels){(char *)weights, TYPE_f32, b->rows, v->rows, PANEL_BYTES, 0},
                  &(word_rows){v->data, v->depth, sizeof(float), v->row_stride},
                  &(sum_block){(char *)b->sums, PANEL_BYTES, true}, next);
}

/* Rounds the tile, unless an earlier block has, and then this block's queries for it. */
static query_rounding round_operands(tile_visit *visit, const row_block *b, short_tile *shorts) {
    if (!visit->is_rounded) {
        visit->has_short_values = round_values(&visit->v, &shorts->values);
        round_keys(&visit->k, &shorts->keys);
        visit->is_rounded = true;
    }
    shorts->panel.vectors = vectors_of(b);
    return round_queries(b->q, &shorts->keys, &shorts->panel);
}

static void attend(const attention *a, block_buffers *buffers, tile_visit *visit, row_block *b,
                   const key_range *keys) {
    const int64_t biased_count = keys->count - keys->biased;
    if (biased_count) {
        if (!gather_terms(a, b, keys, LANES, (term_line *)buffers->terms)) return;
        transpose_floats(buffers->terms, MAX_TILE_KEYS, (float *)buffers->bias, PANEL_ROWS, b->rows,
                         biased_count);
    }
    matrix_block k, v;
    find_keys(a, buffers, visit, keys, &k, &v);
    short_tile *shorts = &buffers->shorts;
    const bool may_round =
        a->rounds && keys->count == visit->k.rows && hides_nothing(buffers->bias, b, biased_count);
    const query_rounding queries = may_round ? round_operands(visit, b, shorts) : NOT_ROUNDED;
    if (queries == ROUNDED)
        score_in_shorts(&shorts->panel, &shorts->keys, buffers->logits, visit->next);
    else
        score_in_floats(b, &k, buffers->logits, visit->next);

    const bool adds_shorts = queries != NOT_ROUNDED && visit->has_short_values;
    for (int i = 0; i < vectors_of(b); i++) {
        const vector_column logits = {buffers->logits + i, keys->count, PANEL_VECTORS};
        adjust_logits(a, logits, buffers->bias + i, keys->biased);
        if (adds_shorts) {
            weigh_in_shorts(logits, &b->softmax[i], &shorts->values, &shorts->panel, i);
            continue;
        }
        const vf32 shrink = weigh_logits(logits, ONE_LANE, &b->softmax[i]);
        if (vi32_any(shrink != 1))
            shrink_sums((vector_column){b->sums + i, v.depth, PANEL_VECTORS}, shrink);
    }
    if (adds_shorts)
        add_in_shorts(&shorts->panel, &shorts->values, b->sums, visit->next + 1);
    else
        add_in_floats(b, &v, buffers->logits, visit->next + 1);
}

static void collect(const attention *a, const row_block *b, float *partials) {
    const int64_t width = padded_width(a->v), size = partial_size(a);
    transpose_floats((float *)b->sums, PANEL_ROWS, partials, size, width, b->rows);
    for (int r = 0; r < b->rows; r++, partials += size) {
        partials[width + PARTIAL_TOP] = b->softmax[r / LANES].top[r % LANES];
        partials[width + PARTIAL_SUM] = b->softmax[r / LANES].sum[r % LANES];
    }
}

const form_steps panel_steps = {take_queries, start_visit, attend, collect};
