#include "ops/products/block_strips.h"

#include "kernels/lookahead.h"
#include "ops/products/block_bundles.h"
#include "ops/products/pack.h"

INLINE void prefetch_range(const char *from, int64_t size) {
    for (int64_t offset = 0; offset < size; offset += CACHE_LINE) __builtin_prefetch(from + offset);
}

/* The weights that follow those before element `first` of a strip. */
static lookahead look_past(const block_operands *p, const char *matrix, int64_t row, int64_t first,
                           int64_t turns) {
    const sim_tensor *w = p->w;
    if (first >= p->k) row += STRIP_ROWS, first = 0;
    const int64_t count = min64(p->chunk, p->k - first);
    const int64_t rows = min64(STRIP_ROWS, w->ne[1] - row);
    if (rows <= 0) return (lookahead){0};
    const char *at = matrix + row * w->nb[1];
    if (w->packed)
        return look_at(at + words_before(w->type, first) * VEC_BYTES,
                       words_before(w->type, count) * VEC_BYTES, LANES * w->nb[1],
                       ceil_div(rows, LANES), turns);
    return look_at(at + row_bytes(w->type, first), row_bytes(w->type, count), w->nb[1], rows,
                   turns);
}

_Static_assert(MAX_BAND % TILE_COLUMNS == 0, "a band is whole tiles");

/* The narrowest kind of tile that covers so many columns. */
INLINE int tile_kind_for(int64_t columns) {
    int kind = 0;
    while (kind < TILE_KINDS - 1 && tile_width(kind) < columns) kind++;
    return kind;
}

static void multiply_expanded(const block_operands *p, const char *matrix, int64_t row,
                              int64_t begin, int64_t end, strip_scratch *scratch) {
    const int64_t rows = min64(STRIP_ROWS, p->w->ne[1] - row), width = end - begin;
    /* A tile's spare columns repeat the last. */
    column x[MAX_BAND];
    for (int64_t i = 0; i < round_up(width, TILE_COLUMNS); i++)
        x[i] = column_at(p, min64(begin + i, end - 1), 0);
    for (int64_t first = 0, count; first < p->k; first += count) {
        count = p->k - first <= p->chunk + CHUNK_SLACK ? p->k - first : p->chunk;
        for (int i = 0; i < STRIP_PANELS; i++) {
            /* A place past the last row repeats the first panel. */
            const panel weights = panel_at(p->w, matrix, i * LANES < rows ? row + i * LANES : row);
            p->kernels.expand(&weights, first, count, scratch->strip + i);
        }
        lookahead next = look_past(p, matrix, row, first + count, ceil_div(width, TILE_COLUMNS));
        const bool last = first + count == p->k;
        for (int64_t c = 0; c < width; c += TILE_COLUMNS) {
            const int columns = (int)min64(TILE_COLUMNS, width - c);
            vf32 *totals = scratch->totals + c * STRIP_PANELS;
            char *outputs[TILE_COLUMNS];
            for (int64_t i = take_turn(&next, INT64_MAX); i > 0; i--) fetch_ahead(&next);
            for (int i = 0; last && i < columns; i++) {
                outputs[i] = output_at(p, begin + c + i, row);
                prefetch_range(outputs[i], STRIP_ROWS * sizeof(float));
            }
            if (!first) {
                UNROLL
                for (int i = 0; i < TILE_COLUMNS * STRIP_PANELS; i++) totals[i] = (vf32){0};
            }
            p->kernels.tile[tile_kind_for(columns)](scratch->strip, first, count, x + c, totals);
            for (int i = 0; last && i < columns; i++)
                store_totals(p, totals + i * STRIP_PANELS, STRIP_PANELS, rows, outputs[i]);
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
