/* The rows that are multiplied together lie far apart, so that each is the head of a long stream
 * through memory however short the rows are. */
#include "kernels/row_dot.h"

enum { MAX_ROWS = 4, MAX_SUMS = VEC_REGISTERS * 3 / 4 };
/* In bytes: how far ahead a later row is fetched at least, and a single stream is. */
enum { FETCH_DISTANCE = 1024, STREAM_DISTANCE = 512 };

/* Each row takes a register for its weights and one for each sum, and x takes one more. */
INLINE int rows_for(int columns) {
    return (int)min64(MAX_ROWS, (VEC_REGISTERS - 1) / (columns + 1));
}

typedef struct {
    const char *w[MAX_ROWS], *x;
    char *sums[MAX_ROWS];
    int64_t depth, ahead, pace, x_stride, sums_offset, sums_stride;
    int rows; /* any others repeat the last */
    bool add;
} dot_tile;

INLINE void multiply_vector(word_kind kind, int type, int columns, const char *const *w,
                            int64_t offset, const char *x, int64_t x_stride, bool whole,
                            int64_t count, vu32 *sums) {
    const int rows = rows_for(columns);
    vu32 weights[MAX_ROWS];
    UNROLL
    for (int r = 0; r < rows; r++) {
        weights[r] = words_load(kind, type, w[r] + offset, whole, count) ^ weight_bias(kind);
        VEC_OPAQUE(weights[r]);
    }
    UNROLL
    for (int c = 0; c < columns; c++) {
        vu32 words = (vu32)vu8_load(x + c * x_stride);
        VEC_OPAQUE(words);
        UNROLL
        for (int r = 0; r < rows; r++) {
            sums[c * rows + r] = words_multiply_add(kind, sums[c * rows + r], weights[r], words);
            VEC_OPAQUE(sums[c * rows + r]);
        }
    }
}

static void store_totals(word_kind kind, const dot_tile *tile, int columns, int rows,
                         const uint32_t *totals) {
    for (int c = 0; c < columns; c++) {
        const char *x = tile->x + c * tile->x_stride;
        for (int r = 0; r < tile->rows; r++) {
            char *to = tile->sums[r] + tile->sums_offset + c * tile->sums_stride;
            const uint32_t *total = totals + c * rows + r;
            if (kind == WORDS_INT)
                *(uint32_t *)to = *total + bias_correction(kind, x, tile->x_stride) +
                                  (tile->add ? *(uint32_t *)to : 0);
            else
                *(float *)to = *(const float *)total + (tile->add ? *(float *)to : 0);
        }
    }
}

INLINE void multiply_tile(word_kind kind, int type, int columns, const dot_tile *tile) {
    const int rows = rows_for(columns), terms = LANES * word_terms(kind);
    const int64_t step = terms * type_bytes(type), end = tile->depth / terms * step;
    const char *x = tile->x;
    vu32 sums[MAX_SUMS + LANES] = {0}, totals[MAX_SUMS / LANES + 1] = {0};
    /* The odd end comes first, or the compiler copies the sums about in the main loop. */
    const int64_t lines_end = end & -CACHE_LINE;
    if (tile->depth % terms)
        multiply_vector(kind, type, columns, tile->w, end, x + end / step * VEC_BYTES,
                        tile->x_stride, false, tile->depth % terms, sums);
    NO_UNROLL
    for (int64_t at = lines_end; step < CACHE_LINE && at < end; at += step)
        multiply_vector(kind, type, columns, tile->w, at, x + at / step * VEC_BYTES, tile->x_stride,
                        true, 0, sums);
    for (int64_t line = 0, ahead = tile->ahead; line < lines_end;
         line += CACHE_LINE, ahead += tile->pace) {
        UNROLL
        for (int r = 0; r < rows; r++) fetch_line(tile->w[r] + ahead);
        UNROLL
        for (int i = 0; i < CACHE_LINE; i += step, x += VEC_BYTES)
            multiply_vector(kind, type, columns, tile->w, line + i, x, tile->x_stride, true, 0,
                            sums);
    }
    UNROLL
    for (int i = 0; i < rows * columns; i += LANES)
        totals[i / LANES] = vec_fold_each(sum_kind(kind), sums + i);
    store_totals(kind, tile, columns, rows, (const uint32_t *)totals);
}

typedef void tile_kernel(const dot_tile *tile);

#define TILE(kind, type, columns)                                                                  \
    static void tile_##kind##_##type##_##columns(const dot_tile *tile) {                           \
        multiply_tile(WORDS_##kind, TYPE_##type, columns, tile);                                   \
    }
#define NAME(kind, type, columns) tile_##kind##_##type##_##columns,
#define LOW(X, ...) X(__VA_ARGS__, 1) X(__VA_ARGS__, 2) X(__VA_ARGS__, 3) X(__VA_ARGS__, 4)
#if VEC_REGISTERS == 16
#define HEIGHTS LOW
#else
#define HEIGHTS(X, ...)                                                                            \
    LOW(X, __VA_ARGS__) X(__VA_ARGS__, 5) X(__VA_ARGS__, 6) X(__VA_ARGS__, 7) X(__VA_ARGS__, 8)
#endif

#define X(kind, type) HEIGHTS(TILE, kind, type)
WORD_SOURCES(X)
#undef X
#define X(kind, type) [WORDS_##kind == WORDS_BF16][TYPE_##type] = {HEIGHTS(NAME, kind, type)},
static tile_kernel *const tiles[2][TYPE_i8 + 1][DOT_COLUMNS] = {WORD_SOURCES(X)};
#undef X

void row_dot(word_kind kind, const matrix_block *w, const word_rows *x, const sum_block *sums) {
    tile_kernel *const *kernels = tiles[kind == WORDS_BF16][w->type];
    const int passes = (int)ceil_div(x->rows, DOT_COLUMNS);
    const int columns = (int)ceil_div(x->rows, passes), rows = rows_for(columns);
    const int64_t spacing = ceil_div(w->rows, rows), run = w->depth * type_bytes(w->type);
    /* While a row is multiplied a later one is fetched, each pass taking its part of it. A single
     * pass over whole rows is one stream, which memory serves best when it is fetched just ahead.
     */
    const int64_t ahead = passes == 1 && run == w->row_stride
                              ? STREAM_DISTANCE
                              : ceil_div(FETCH_DISTANCE, run) * w->row_stride;
    dot_tile tile = {.depth = w->depth,
                     .pace = ceil_div(CACHE_LINE, passes),
                     .x_stride = x->stride,
                     .sums_stride = sums->stride,
                     .add = sums->add};
    for (int64_t first = 0; first < spacing; first++) {
        int64_t row = first;
        tile.rows = 1;
        for (int r = 0; r < MAX_ROWS; r++) {
            tile.w[r] = w->data + row * w->row_stride;
            tile.sums[r] = sums->data + 4 * row;
            if (r + 1 < rows && row + spacing < w->rows) row += spacing, tile.rows++;
        }
        tile.ahead = ahead;
        for (int64_t c = 0; c < x->rows; c += columns, tile.ahead += run / passes) {
            tile.x = x->data + c * x->stride;
            tile.sums_offset = c * sums->stride;
            kernels[min64(columns, x->rows - c) - 1](&tile);
        }
    }
}
