#include "ops/products/block_strips.h"

#include "ops/products/block_bundles.h"
#include "ops/products/pack.h"

/* Every line that a tile writes, even where its columns do not start on one. */
INLINE void fetch_outputs(char *const *outputs) {
    enum { SIZE = STRIP_ROWS * sizeof(float) };
    UNROLL
    for (int c = 0; c < TILE_COLUMNS; c++) {
        UNROLL
        for (int offset = 0; offset < SIZE; offset += CACHE_LINE)
            __builtin_prefetch(outputs[c] + offset);
        __builtin_prefetch(outputs[c] + SIZE - 1);
    }
}

/* The bytes from one strip to the next, or 0 where rows have gaps, which are not worth fetching. */
static int64_t strip_size(const sim_tensor *w) {
    return w->packed || w->nb[1] == row_bytes(w->type, w->ne[0]) ? STRIP_ROWS * w->nb[1] : 0;
}

_Static_assert(MAX_BAND % TILE_COLUMNS == 0, "a band is whole tiles");

/* The narrowest kind of tile that covers so many columns. */
INLINE int tile_kind_for(int64_t columns) {
    int kind = 0;
    while (kind < TILE_KINDS - 1 && tile_width(kind) < columns) kind++;
    return kind;
}

INLINE void store_tile(const block_operands *p, const vf32 *totals, int columns, int64_t rows,
                       char *const *outputs) {
    if (columns == TILE_COLUMNS && is_whole_store(p, STRIP_PANELS, rows)) {
        UNROLL
        for (int i = 0; i < TILE_COLUMNS * STRIP_PANELS; i++)
            vf32_store(outputs[i / STRIP_PANELS] + i % STRIP_PANELS * VEC_BYTES, totals[i]);
        return;
    }
    for (int i = 0; i < columns; i++)
        store_totals(p, totals + i * STRIP_PANELS, STRIP_PANELS, rows, outputs[i]);
}

static void multiply_expanded(const block_operands *p, const char *matrix, int64_t row,
                              int64_t begin, int64_t end, strip_scratch *scratch) {
    const int64_t rows = min64(STRIP_ROWS, p->w->ne[1] - row), width = end - begin;
    const int64_t chunk = width < LONG_CHUNK_COLUMNS ? p->chunk : p->chunk * CHUNKS_AT_ONCE;
    column x[MAX_BAND];
    char *outputs[MAX_BAND];
    for (int64_t i = 0; i < width; i++)
        x[i] = column_at(p, begin + i, 0), outputs[i] = output_at(p, begin + i, row);
    /* A tile's spare columns repeat the last. */
    for (int64_t i = width; i % TILE_COLUMNS; i++) x[i] = x[i - 1], outputs[i] = outputs[i - 1];

    /* For each 32 elements, a tile has this share of the next strip fetched. */
    const int64_t share = ceil_div(strip_size(p->w), ceil_div(width, TILE_COLUMNS) * (p->k / 32));
    weights_ahead next = {(uintptr_t)matrix + (row + STRIP_ROWS) * p->w->nb[1],
                          min64(ceil_div(share, TILE_FETCHES), CACHE_LINE)};
    for (int64_t first = 0, count; first < p->k; first += count) {
        count = p->k - first <= chunk + CHUNK_SLACK ? p->k - first : chunk;
        for (int i = 0; i < STRIP_PANELS; i++) {
            /* A place past the last row repeats the first panel. */
            const panel weights = panel_at(p->w, matrix, i * LANES < rows ? row + i * LANES : row);
            p->kernels.expand(&weights, first, count, scratch->strip + i);
        }
        const bool last = first + count == p->k;
        for (int64_t c = 0; c < width; c += TILE_COLUMNS) {
            const int columns = (int)min64(TILE_COLUMNS, width - c);
            vf32 *totals = scratch->totals + c * STRIP_PANELS;
            /* What so few tiles cannot fetch as they go. */
            for (int64_t left = (share - TILE_FETCHES * next.step) * (count / 32); left > 0;
                 left -= CACHE_LINE, next.at += CACHE_LINE)
                fetch_line((const void *)next.at);
            if (last) fetch_outputs(outputs + c);
            if (!first) {
                UNROLL
                for (int i = 0; i < TILE_COLUMNS * STRIP_PANELS; i++) totals[i] = (vf32){0};
            }
            p->kernels.tile[tile_kind_for(columns)](scratch->strip, first, count, x + c, totals,
                                                    &next);
            if (last) store_tile(p, totals, columns, rows, outputs + c);
        }
    }
}

void multiply_strip(const block_operands *p, const char *matrix, int64_t row, int64_t c,
                    int64_t end, strip_scratch *scratch) {
    const int64_t stop = min64(row + STRIP_ROWS, p->w->ne[1]);
    const bool fills = stop - row > STRIP_ROWS - LANES;
    if (fills && is_tiled(&p->kernels, p->k, end - c))
        return multiply_expanded(p, matrix, row, c, end, scratch);
    for (; row < stop; row += LANES) multiply_panel(p, matrix, row, c, end);
}
