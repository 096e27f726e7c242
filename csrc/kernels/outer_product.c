#include "kernels/outer_product.h"

/* One panel, or one vector of it, and the rows of x that it has yet to meet. */
typedef struct {
    const char *w, *x;
    char *sums;
    int64_t words, word_stride, x_stride, x_word_stride, sums_stride;
    bool add;
    lookahead next;
} tile_walk;

/* A tile two vectors wide has so few multiplications that the loop's own instructions count, most
 * of all on a core that runs two threads. */
enum { UNROLLS = PANEL_VECTORS == 2, UNROLLED_COLUMNS = 4, UNROLLED_WORDS = 4 };

/* Makes the compiler hold a number or an address in a register and forget how it got there. */
#define OPAQUE(value) __asm__ volatile("" : "+r"(value))

/* `x_rows` has the offset of each row of x. */
INLINE void multiply_word(word_kind kind, int type, int vectors, int columns, const char *w,
                          const char *x, const int64_t *x_rows, vu32 sums[][PANEL_VECTORS]) {
    vu32 weights[PANEL_VECTORS];
    UNROLL
    for (int v = 0; v < vectors; v++)
        weights[v] = (vu32)floats_load(type, w + v * LANES * type_bytes(type));
    UNROLL
    for (int c = 0; c < columns; c++) {
        const vu32 word = (vu32)vi32_load_splat(x + x_rows[c]);
        UNROLL
        for (int v = 0; v < vectors; v++) {
            sums[c][v] = words_multiply_add(kind, sums[c][v], weights[v], word);
            if (!UNROLLS) VEC_OPAQUE(sums[c][v]); /* unrolled, gcc would copy them about */
        }
    }
}

/* The same for UNROLLED_WORDS adjacent words. Left to itself, the compiler would work out every
 * sum of offsets beforehand, and run out of registers for them. */
INLINE void multiply_words(word_kind kind, int type, int columns, const char *w, int64_t *w_words,
                           const char *x, int64_t *x_rows, vu32 sums[][PANEL_VECTORS]) {
    UNROLL
    for (int i = 0; i < UNROLLED_WORDS; i++) {
        UNROLL
        for (int c = 1; c < columns; c++) OPAQUE(x_rows[c]);
        if (i) OPAQUE(w_words[i]);
        multiply_word(kind, type, PANEL_VECTORS, columns, w + w_words[i], x + 4 * i, x_rows, sums);
    }
}

INLINE void multiply_tile(word_kind kind, int type, int vectors, int columns, tile_walk *walk) {
    const int64_t x_stride = walk->x_stride, word_stride = walk->word_stride;
    const int64_t x_word_stride = walk->x_word_stride;
    const char *w = walk->w, *x = walk->x;
    int64_t x_rows[OUTER_COLUMNS];
    vu32 sums[OUTER_COLUMNS][PANEL_VECTORS];
    UNROLL
    for (int c = 0; c < columns; c++) {
        x_rows[c] = c * x_stride;
        UNROLL
        for (int v = 0; v < vectors; v++) {
            sums[c][v] = (vu32){0} + bias_correction(kind, x + c * x_stride, x_stride);
            __builtin_prefetch(walk->sums + c * walk->sums_stride + v * VEC_BYTES, 1);
        }
    }
    int64_t fetches = take_turn(&walk->next, walk->words / 2);
    int64_t rest = walk->words - 2 * fetches;
    NO_UNROLL
    for (; fetches; fetches--) {
        fetch_ahead(&walk->next);
        UNROLL
        for (int i = 0; i < 2; i++, x += x_word_stride, w += word_stride)
            multiply_word(kind, type, vectors, columns, w, x, x_rows, sums);
    }
    if (UNROLLS && vectors == PANEL_VECTORS && columns >= UNROLLED_COLUMNS && x_word_stride == 4) {
        int64_t w_words[UNROLLED_WORDS];
        UNROLL
        for (int i = 0; i < UNROLLED_WORDS; i++) w_words[i] = i * word_stride;
        const char *end = x + 4 * (rest & -UNROLLED_WORDS);
        NO_UNROLL
        for (; x != end; x += 4 * UNROLLED_WORDS, w += UNROLLED_WORDS * word_stride)
            multiply_words(kind, type, columns, w, w_words, x, x_rows, sums);
        rest &= UNROLLED_WORDS - 1;
    }
    NO_UNROLL
    for (; rest; rest--, x += x_word_stride, w += word_stride)
        multiply_word(kind, type, vectors, columns, w, x, x_rows, sums);
    OPAQUE(walk); /* or the addresses of the sums are kept from the start, on the stack */
    char *to = walk->sums;
    const int64_t sums_stride = walk->sums_stride;
    const bool add = walk->add;
    UNROLL
    for (int c = 0; c < columns; c++, to += sums_stride) {
        UNROLL
        for (int v = 0; v < vectors; v++) {
            char *at = to + v * VEC_BYTES;
            if (add) sums[c][v] = vec_combine(sum_kind(kind), sums[c][v], (vu32)vu8_load(at));
            vu8_store(at, (vu8)sums[c][v]);
        }
    }
    walk->x += columns * x_stride;
    walk->sums = to;
}

typedef void tile_kernel(tile_walk *walk);

#define TILE(kind, type, vectors, columns)                                                         \
    static void tile_##kind##_##type##_##vectors##_##columns(tile_walk *walk) {                    \
        multiply_tile(WORDS_##kind, TYPE_##type, vectors, columns, walk);                          \
    }
#define NAME(kind, type, vectors, columns) tile_##kind##_##type##_##vectors##_##columns,
#define HEIGHTS(X, ...)                                                                            \
    X(__VA_ARGS__, 1)                                                                              \
    X(__VA_ARGS__, 2) X(__VA_ARGS__, 3) X(__VA_ARGS__, 4) X(__VA_ARGS__, 5) X(__VA_ARGS__, 6)
#if VEC_REGISTERS == 16
#define SHAPES(X, ...) HEIGHTS(X, __VA_ARGS__, 1) HEIGHTS(X, __VA_ARGS__, 2)
#else
#define SHAPES(X, ...)                                                                             \
    HEIGHTS(X, __VA_ARGS__, 1)                                                                     \
    HEIGHTS(X, __VA_ARGS__, 2) HEIGHTS(X, __VA_ARGS__, 3) HEIGHTS(X, __VA_ARGS__, 4)
#endif
#define TILES(name, kind, type)                                                                    \
    SHAPES(TILE, kind, type)                                                                       \
    static tile_kernel *const name[PANEL_VECTORS * OUTER_COLUMNS] = {SHAPES(NAME, kind, type)}

TILES(f32_tiles, F32, f32);
TILES(f16_tiles, F32, f16);
TILES(bf16_tiles, F32, bf16);
TILES(bf16_pair_tiles, BF16, f32);
TILES(int_tiles, INT, f32);

static tile_kernel *const *tiles_for(word_kind kind, int type) {
    if (VEC_DOT_BF16 && kind == WORDS_BF16) return bf16_pair_tiles;
    if (kind == WORDS_INT) return int_tiles;
    return type == TYPE_f32 ? f32_tiles : type == TYPE_f16 ? f16_tiles : bf16_tiles;
}

void outer_product(word_kind kind, const weight_panels *w, const word_rows *x,
                   const sum_block *sums, lookahead *next) {
    tile_kernel *const *tiles = tiles_for(kind, w->type);
    /* Tiles of even heights, since a very low one waits on its own sums. */
    const int64_t count = ceil_div(x->rows, OUTER_COLUMNS);
    const int64_t height = x->rows / count, taller = x->rows % count;
    tile_walk walk = {.words = w->words,
                      .word_stride = w->word_stride,
                      .x_stride = x->stride,
                      .x_word_stride = x->word_stride,
                      .sums_stride = sums->stride,
                      .add = sums->add,
                      .next = *next};
    for (int64_t row = 0; row < w->rows; row += PANEL_ROWS) {
        const int64_t vectors = min64(PANEL_VECTORS, ceil_div(w->rows - row, LANES));
        walk.w = w->data + row / PANEL_ROWS * w->panel_stride;
        walk.x = x->data;
        walk.sums = sums->data + 4 * row;
        for (int64_t i = 0; i < count; i++)
            tiles[(vectors - 1) * OUTER_COLUMNS + height - (i >= taller)](&walk);
    }
    *next = walk.next;
}
