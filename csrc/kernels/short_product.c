#include "kernels/short_product.h"

#include "kernels/shorts.h"

/* SHORT_ROWS rows of x, the first of which is at `at`. */
INLINE void multiply_tile(int vectors, const short_panel *panel, const char *at, int64_t words,
                          int64_t stride, int64_t word_stride, vi32 *dots, lookahead *next) {
    UNROLL
    for (int i = 0; i < SHORT_ROWS * vectors; i++) dots[i] = (vi32){0};
    const vi16 *w = (const vi16 *)panel->words;
    int64_t fetches = take_turn(next, words / SHORT_WORDS);
    NO_UNROLL
    do {
        if (fetches) fetches--, fetch_ahead(next);
        UNROLL
        for (int i = 0; i < SHORT_WORDS; i++, w += PANEL_VECTORS, at += word_stride)
            multiply_short_word(vectors, SHORT_ROWS, w, at, stride, dots);
    } while (words -= SHORT_WORDS);
}

INLINE void score_rows(int vectors, const short_panel *q, const short_keys *k, vf32 *logits,
                       lookahead *next) {
    const int64_t words = k->width / 2, stride = words * sizeof(int32_t);
    for (const char *at = k->codes, *end = at + k->keys * stride; at < end;
         at += SHORT_ROWS * stride) {
        vi32 dots[SHORT_ROWS * PANEL_VECTORS];
        multiply_tile(vectors, q, at, words, stride, sizeof(int32_t), dots, next);
        UNROLL
        for (int v = 0; v < vectors; v++) {
            const vf32 step = q->steps[v], offset = q->offsets[v];
            UNROLL
            for (int r = 0; r < SHORT_ROWS; r++)
                logits[r * PANEL_VECTORS + v] =
                    vf32_fma(vf32_from_i32(dots[r * vectors + v]), step, offset);
        }
        logits += SHORT_ROWS * PANEL_VECTORS;
    }
}

INLINE void add_rows(int vectors, const short_panel *weights, const short_values *x, vf32 *sums,
                     lookahead *next) {
    const int64_t words = x->words;
    for (size_t first = 0; first < (size_t)x->width; first += SHORT_ROWS) {
        const char *at = (const char *)(x->codes + first / LANES * words) + first % LANES * 4;
        vi32 dots[SHORT_ROWS * PANEL_VECTORS];
        multiply_tile(vectors, weights, at, words, sizeof(int32_t), VEC_BYTES, dots, next);
        UNROLL
        for (int r = 0; r < SHORT_ROWS; r++, sums += PANEL_VECTORS) {
            const vf32 step = vf32_splat(x->steps[first + r]);
            UNROLL
            for (int v = 0; v < vectors; v++)
                sums[v] = vf32_fma(vf32_from_i32(dots[r * vectors + v]) * weights->steps[v], step,
                                   sums[v] * weights->shrinks[v]);
        }
    }
}

void score_in_shorts(const short_panel *q, const short_keys *k, vf32 *logits, lookahead *next) {
    UNROLL
    for (int vectors = 1; SHORTS_ARE_QUICK && vectors <= PANEL_VECTORS; vectors++)
        if (q->vectors == vectors) score_rows(vectors, q, k, logits, next);
}

void add_in_shorts(const short_panel *weights, const short_values *v, vf32 *sums, lookahead *next) {
    UNROLL
    for (int vectors = 1; SHORTS_ARE_QUICK && vectors <= PANEL_VECTORS; vectors++)
        if (weights->vectors == vectors) add_rows(vectors, weights, v, sums, next);
}
