#include "ops/products/block_strips.h"

#include "kernels/lookahead.h"
#include "ops/products/block_bundles.h"
#include "ops/products/pack.h"

/* Points `x` at element `first` of `count` columns from c on, and gives the kernel to use: the
 * narrowest that covers them, its spare columns repeating the last. */
INLINE int take_columns(const block_operands *p, int64_t c, int count, int64_t first, column *x) {
    const int kernel = count == 1 ? 0 : 32 - __builtin_clz(count - 1);
    for (int i = 0; i < 1 << kernel; i++) x[i] = column_at(p, c + min64(i, count - 1), first);
    return kernel;
}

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

static void multiply_expanded(const block_operands *p, const char *matrix, int64_t row,
                              int64_t begin, int64_t end, strip_scratch *scratch) {
    const int64_t rows = min64(STRIP_ROWS, p->w->ne[1] - row);
    for (int64_t first = 0, count; first < p->k; first += count) {
        count = p->k - first <= p->chunk + CHUNK_SLACK ? p->k - first : p->chunk;
        for (int i = 0; i < STRIP_PANELS; i++) {
            /* A place past the last row repeats the first panel. */
            const panel weights = panel_at(p->w, matrix, i * LANES < rows ? row + i * LANES : row);
            p->kernels.expand(&weights, first, count, scratch->strip + i);
        }
        lookahead next =
            look_past(p, matrix, row, first + count, ceil_div(end - begin, TILE_COLUMNS));
        const bool last = first + count == p->k;
        vf32 *totals = scratch->totals;
        for (int64_t c = begin; c < end; c += TILE_COLUMNS, totals += TILE_COLUMNS * STRIP_PANELS) {
            const int columns = (int)min64(TILE_COLUMNS, end - c);
            column x[TILE_COLUMNS];
            const int kernel = take_columns(p, c, columns, first, x);
            for (int64_t i = take_turn(&next, INT64_MAX); i > 0; i--) fetch_ahead(&next);
            for (int i = 0; last && i < columns; i++)
                prefetch_range(output_at(p, c + i, row), STRIP_ROWS * sizeof(float));
            if (!first) {
                UNROLL
                for (int i = 0; i < TILE_COLUMNS * STRIP_PANELS; i++) totals[i] = (vf32){0};
            }
            p->kernels.tile[kernel](scratch->strip, count, x, totals);
            for (int i = 0; last && i < columns; i++)
                store_totals(p, totals + i * STRIP_PANELS, STRIP_PANELS, rows,
                             output_at(p, c + i, row));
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
