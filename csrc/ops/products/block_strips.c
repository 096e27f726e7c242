#include "ops/products/block_strips.h"

#include "kernels/convert.h"
#include "kernels/lookahead.h"
#include "ops/products/pack.h"

/* Points `x` at element `first` of `count` columns from c on, and gives the kernel to use: the
 * narrowest that covers them, its spare columns repeating the last. */
INLINE int take_columns(const block_operands *p, int64_t c, int count, int64_t first, column *x) {
    const int kernel = count == 1 ? 0 : 32 - __builtin_clz(count - 1);
    for (int i = 0; i < 1 << kernel; i++) {
        const int64_t at = c + min64(i, count - 1);
        x[i] = segment_at(p->kernels.activations,
                          p->activations + (p->routes ? p->routes[at].x : at) * p->column_size,
                          first / SEGMENT);
    }
    return kernel;
}

INLINE char *output_at(const block_operands *p, int64_t c, int64_t row) {
    return tensor_at(p->out, 1, p->routes ? p->routes[c].out : c) + row * p->out->nb[0];
}

INLINE void store_totals(const block_operands *p, const vf32 *totals, int panels, int64_t rows,
                         char *to) {
    if (rows == panels * LANES && p->out->type == TYPE_f32 && p->out->nb[0] == sizeof(float)) {
        UNROLL
        for (int i = 0; i < panels; i++) vf32_store(to + i * VEC_BYTES, totals[i]);
    } else {
        row_from_f32(p->out->type, (const float *)totals, to, p->out->nb[0], rows);
    }
}

/* For rows so long that totals in f32 would drift. */
static void multiply_long(const block_operands *p, panel weights, int64_t c, int count,
                          vf32 *totals) {
    const int type = p->w->type;
    const int64_t step = weights.packed ? words_before(type, MAX_F32_DEPTH) * VEC_BYTES
                                        : row_bytes(type, MAX_F32_DEPTH);
    const char *start = weights.data;
    double sums[DIRECT_COLUMNS * LANES] = {0};
    for (int64_t first = 0; first < p->k; first += MAX_F32_DEPTH, weights.readable -= step) {
        column x[DIRECT_COLUMNS];
        vf32 part[DIRECT_COLUMNS] = {0};
        weights.data = start + first / MAX_F32_DEPTH * step;
        p->kernels.direct[take_columns(p, c, count, first, x)](
            &weights, min64(MAX_F32_DEPTH, p->k - first), x, part);
        for (int i = 0; i < count * LANES; i++) sums[i] += part[i / LANES][i % LANES];
    }
    for (int i = 0; i < count * LANES; i++) totals[i / LANES][i % LANES] = (float)sums[i];
}

void multiply_panel(const block_operands *p, const char *matrix, int64_t row, int64_t c,
                    int64_t end) {
    const panel weights = panel_at(p->w, matrix, row);
    for (; c < end; c += p->kernels.direct_columns) {
        const int count = (int)min64(p->kernels.direct_columns, end - c);
        column x[DIRECT_COLUMNS];
        vf32 totals[DIRECT_COLUMNS];
        const int kernel = take_columns(p, c, count, 0, x);
        UNROLL
        for (int i = 0; i < DIRECT_COLUMNS; i++) totals[i] = (vf32){0};
        if (p->k > MAX_F32_DEPTH)
            multiply_long(p, weights, c, count, totals);
        else
            p->kernels.direct[kernel](&weights, p->k, x, totals);
        for (int i = 0; i < count; i++)
            store_totals(p, &totals[i], 1, weights.rows, output_at(p, c + i, row));
    }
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
    const bool fills = stop - row > STRIP_ROWS - LANES || p->kernels.direct_columns == 1;
    if (fills && is_tiled(&p->kernels, p->k, end - c))
        return multiply_expanded(p, matrix, row, c, end, scratch);
    for (; row < stop; row += LANES) multiply_panel(p, matrix, row, c, end);
}
