#include "kernels/short_product.h"

enum { TILE_ROWS = VEC_REGISTERS == 32 ? 6 : 4, LAST_ROWS = 2 };

INLINE void multiply_tile(int vectors, int rows, const short_panel *panel, const short_rows *x,
                          int64_t first, vf32 *sums, bool add, lookahead *next) {
    const int64_t stride = x->stride, word_stride = x->word_stride;
    const char *at = x->data + first * stride;
    vi32 dots[TILE_ROWS][PANEL_VECTORS] = {0};
    int64_t fetches = take_turn(next, x->words);
    NO_UNROLL
    for (const vu32 *w = panel->words, *end = w + x->words * PANEL_VECTORS; w < end;
         w += PANEL_VECTORS, at += word_stride) {
        if (fetches) fetches--, fetch_ahead(next);
        vi16 lanes[PANEL_VECTORS];
        UNROLL
        for (int v = 0; v < vectors; v++) {
            lanes[v] = (vi16)w[v];
            VEC_OPAQUE(lanes[v]);
        }
        UNROLL
        for (int r = 0; r < rows; r++) {
            const vi16 word = (vi16)vi32_load_splat(at + r * stride);
            UNROLL
            for (int v = 0; v < vectors; v++) {
                dots[r][v] = vi32_dot_i16(dots[r][v], lanes[v], word);
                VEC_OPAQUE(dots[r][v]);
            }
        }
    }
    sums += first * PANEL_VECTORS;
    const vf32 *base = add ? sums : panel->offsets;
    UNROLL
    for (int r = 0; r < rows; r++, sums += PANEL_VECTORS, base += add * PANEL_VECTORS) {
        const float scale = x->scales[first + r];
        UNROLL
        for (int v = 0; v < vectors; v++)
            sums[v] =
                vf32_fma(vf32_from_i32(dots[r][v]) * panel->scales[v], vf32_splat(scale), base[v]);
    }
}

INLINE void multiply_rows(int vectors, const short_panel *panel, const short_rows *x, vf32 *sums,
                          bool add, lookahead *next) {
    int64_t first = 0;
    for (; first + TILE_ROWS <= x->rows; first += TILE_ROWS)
        multiply_tile(vectors, TILE_ROWS, panel, x, first, sums, add, next);
    for (; first < x->rows; first += LAST_ROWS)
        multiply_tile(vectors, LAST_ROWS, panel, x, first, sums, add, next);
}

void short_product(const short_panel *panel, const short_rows *x, vf32 *sums, bool add,
                   lookahead *next) {
    UNROLL
    for (int vectors = 1; SHORTS_ARE_QUICK && vectors <= PANEL_VECTORS; vectors++)
        if (panel->vectors == vectors) multiply_rows(vectors, panel, x, sums, add, next);
}
