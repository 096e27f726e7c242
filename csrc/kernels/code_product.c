#include "kernels/code_product.h"

#include "kernels/rows.h"
#include "kernels/shorts.h"

/* Rounding a block of a query moves a logit by 9e-6 of its largest element times the length of the
 * key's block. These bound the two largest elements' product, so that it stays within 2.5e-4,
 * which is what rounding the result to f16 costs. Where the query's elements are of one size,
 * rounding them to f16 would cost more still, unless a single element of the key holds its length.
 */
#define MOST_PRODUCT 8.0f
#define MOST_EVEN_PRODUCT 28.0f
#define MOST_EVEN_PEAK 8.0f /* over the mean size */
#define REST_STEP 0x1p-15f

/* From the bits of the largest sizes, which may be those of NaN. */
INLINE vf32 step_for(vf32 peak) {
    return vf32_max(vf32_splat(0x1p-110f), peak) * (1.0f / INT16_MAX) + (peak - peak);
}

INLINE void store_codes(int32_t *to, int first, vu32 codes) {
    static const char by_parity[] = {0, 1, 4, 5, 2, 3, 6, 7, 8, 9, 12, 13, 10, 11, 14, 15};
    const vu8 words = vu8_shuffle((vu8)vu16_from_u32(codes), (vu8)vu32_load_quads(by_parity, 0));
    memcpy(to + first / 2, &words, VEC_BYTES / 2);
}

void round_query_block(const float *q, float scale, query_block *to) {
    vf32 x[COLUMN_WIDTH / LANES], total = {0};
    vi32 peaks = {0};
    UNROLL
    for (int i = 0; i < COUNT_OF(x); i++) {
        x[i] = vf32_load(q + i * LANES) * scale;
        total += vf32_abs(x[i]), peaks = vi32_max(peaks, (vi32)vf32_abs(x[i]));
    }
    const vf32 peak = (vf32)vec_fold(FOLD_MAX_I32, (vu32)peaks), step = step_for(peak);
    const bool is_even = peak[0] <= vf32_sum(total) * (MOST_EVEN_PEAK / COLUMN_WIDTH);
    to->step = step[0];
    to->largest_key = (is_even ? MOST_EVEN_PRODUCT : MOST_PRODUCT) / peak[0];
    UNROLL
    for (int i = 0; i < COUNT_OF(x); i++) {
        const vu32 code = short_of(x[i], 1 / step);
        const vf32 rest = vf32_fma(x[i], 1 / step, SHORT_BIAS - (vf32)code);
        store_codes(to->codes, i * LANES, code);
        store_codes(to->rests, i * LANES, short_of(rest, vf32_splat(1 / REST_STEP)));
    }
}

/* Some words of a strip, times those of each row. That is a turn of `next`. */
INLINE void multiply_words(int rows, const vi16 *strip, int64_t words, const char *x,
                           int64_t stride, vi32 *dots, lookahead *next) {
    enum { WORDS_AT_ONCE = 4 };
    UNROLL
    for (int i = 0; i < 2 * rows; i++) dots[i] = (vi32){0};
    int64_t fetches = take_turn(next, words / WORDS_AT_ONCE);
    NO_UNROLL
    do {
        if (fetches) fetches--, fetch_ahead(next);
        UNROLL
        for (int word = 0; word < WORDS_AT_ONCE; word++, strip += 2, x += sizeof(int32_t))
            multiply_short_word(2, rows, strip, x, stride, dots);
    } while (words -= WORDS_AT_ONCE);
}

/* Adds the products with the queries' words at `codes`, times their steps and `scales`. */
INLINE void score_strip(int rows, const vi16 *strip, const query_block *q, const int32_t *codes,
                        const vf32 scales[2], vf32 *logits, lookahead *next) {
    vi32 dots[CODE_TILE_ROWS * 2];
    multiply_words(rows, strip, COLUMN_WORDS, (const char *)codes, sizeof *q, dots, next);
    const vf32 own[] = {scales[0], scales[1]};
    UNROLL
    for (int r = 0; r < rows; r++, logits += COLUMN_KEYS / LANES) {
        const vf32 step = vf32_splat(q[r].step);
        UNROLL
        for (int v = 0; v < 2; v++)
            logits[v] = vf32_fma(vf32_from_i32(dots[2 * r + v]), own[v] * step, logits[v]);
    }
}

typedef struct {
    vu32 words[CODE_TILE_ROWS][COLUMN_KEYS / STRIP_LANES];
    vf32 steps; /* a lane for each row */
} rounded_weights;

/* Each weight takes its key's scale. */
INLINE void round_rows(int rows, const code_column *v, key_line *weights, rounded_weights *to) {
    const size_t vectors = v->keys / LANES;
    vf32 peaks[LANES];
    UNROLL
    for (int r = 0; r < rows; r++) peaks[r] = (vf32){0};
    NO_UNROLL
    for (size_t i = 0; i < vectors; i++) {
        UNROLL
        for (int r = 0; r < rows; r++) {
            const vf32 size = weights[r][i] * vf32_abs(v->scales[i]);
            peaks[r] = (vf32)vi32_max((vi32)peaks[r], (vi32)size);
        }
    }
    const vf32 steps = step_for(vf32_fold_rows(FOLD_MAX_I32, peaks, rows)), inverses = 1 / steps;
    NO_UNROLL
    for (size_t i = 0; i < vectors; i += 2) {
        UNROLL
        for (int r = 0; r < rows; r++) {
            const vf32 inverse = vf32_splat(inverses[r]);
            to->words[r][i / 2] =
                paired_shorts(short_of(weights[r][i] * v->scales[i], inverse),
                              short_of(weights[r][i + 1] * v->scales[i + 1], inverse));
        }
    }
    to->steps = steps;
}

INLINE void add_strip(int rows, const vi16 *strip, int64_t keys, const rounded_weights *weights,
                      vf32 *sums, lookahead *next) {
    vi32 dots[CODE_TILE_ROWS * 2];
    multiply_words(rows, strip, keys / 2, (const char *)weights->words, sizeof *weights->words,
                   dots, next);
    UNROLL
    for (int r = 0; r < rows; r++, sums += COLUMN_WIDTH / LANES) {
        const vf32 step = (vf32)vi32_load_splat((const float *)&weights->steps + r);
        UNROLL
        for (int v = 0; v < 2; v++)
            sums[v] = vf32_fma(vf32_from_i32(dots[2 * r + v]), step, sums[v]);
    }
}

/* Apart, each of these keeps its sums in registers. */
#define HEIGHTS(X) X(1) X(2) X(3) X(4)
#define X(rows)                                                                                    \
    static void score_##rows(const vi16 *strip, const query_block *q, const int32_t *codes,        \
                             const vf32 scales[2], vf32 *logits, lookahead *next) {                \
        score_strip(rows, strip, q, codes, scales, logits, next);                                  \
    }                                                                                              \
    static void round_##rows(const code_column *v, key_line *weights, rounded_weights *to) {       \
        round_rows(rows, v, weights, to);                                                          \
    }                                                                                              \
    static void add_##rows(const vi16 *strip, int64_t keys, const rounded_weights *weights,        \
                           vf32 *sums, lookahead *next) {                                          \
        add_strip(rows, strip, keys, weights, sums, next);                                         \
    }
HEIGHTS(X)
#undef X

#define X(rows) {score_##rows, round_##rows, add_##rows},
static const struct {
    typeof(score_1) *score;
    typeof(round_1) *round;
    typeof(add_1) *add;
} kernels[CODE_TILE_ROWS] = {HEIGHTS(X)};

static void score_rows(const code_column *k, const query_block *q, int rows, vf32 *logits,
                       lookahead *next) {
    typeof(score_1) *const score = kernels[rows - 1].score;
    float largest = INFINITY;
    for (int r = 0; r < rows; r++)
        largest = q[r].largest_key < largest ? q[r].largest_key : largest;
    largest /= k->largest_code;
    const vi16 *strip = k->words;
    for (const vf32 *scales = k->scales, *end = scales + k->keys / LANES; scales < end;
         scales += 2, logits += 2, strip += 2 * COLUMN_WORDS) {
        score(strip, q, q->codes, scales, logits, next);
        const vi32 large[] = {vf32_abs(scales[0]) > largest, vf32_abs(scales[1]) > largest};
        if (!vi32_any(large[0] | large[1])) continue;
        const vf32 fine[] = {vf32_select(large[0], scales[0] * REST_STEP, (vf32){0}),
                             vf32_select(large[1], scales[1] * REST_STEP, (vf32){0})};
        score(strip, q, q->rests, fine, logits, &(lookahead){0});
    }
}

void score_column(const code_column *k, const query_block *q, int rows, key_line *logits,
                  lookahead *next) {
    for (int r = 0; r < rows; r += CODE_TILE_ROWS)
        score_rows(k, q + r, min64(CODE_TILE_ROWS, rows - r), logits[r], next);
}

void add_column(const code_column *v, key_line *weights, int rows, float *sums, lookahead *next) {
    for (int r = 0; r < rows; r += CODE_TILE_ROWS) {
        const int height = min64(CODE_TILE_ROWS, rows - r);
        rounded_weights rounded;
        kernels[height - 1].round(v, weights + r, &rounded);
        for (int first = 0; first < COLUMN_WIDTH; first += STRIP_LANES)
            kernels[height - 1].add(v->words + first / STRIP_LANES * v->keys, v->keys, &rounded,
                                    (vf32 *)(sums + r * COLUMN_WIDTH + first), next);
    }
}
