#include "ops/products/block_bundles.h"

#include "ops/products/pack.h"

enum { MAX_TOTALS = DIRECT_COLUMNS * BUNDLE_PANELS };

/* The panels that start at `row` and at every `step` rows after it. */
INLINE void take_panels(const sim_tensor *w, const char *matrix, int64_t row, int64_t step,
                        bundle *restrict to) {
    to->count = 0;
    for (int i = 0; i < BUNDLE_PANELS; i++) {
        if (row + i * step < w->ne[1]) to->count++;
        to->panels[i] = panel_at(w, matrix, row + (to->count - 1) * step);
    }
}

/* Multiplies `count` elements of the columns from `first` on, by the start of the weights. */
INLINE void multiply_part(const block_operands *p, const bundle *weights, int64_t first,
                          int64_t count, int64_t c, int columns, vf32 *totals) {
    column x[DIRECT_COLUMNS];
    for (int i = 0; i < columns; i++) {
        x[i] = column_at(p, c + i, first);
        UNROLL
        for (int place = 0; place < BUNDLE_PANELS; place++) {
            vf32 zero = {0};
            VEC_OPAQUE(zero); /* or it calls memset */
            totals[i * BUNDLE_PANELS + place] = zero;
        }
    }
    multiply_direct(p->w->type, weights, count, x, columns, totals);
}

/* For rows so long that totals in f32 would drift. */
NOINLINE static void multiply_long(const block_operands *p, bundle weights, int64_t c, int columns,
                                   vf32 *totals) {
    const int type = p->w->type, count = columns * BUNDLE_PANELS * LANES;
    const int64_t step = p->w->packed ? words_before(type, MAX_F32_DEPTH) * VEC_BYTES
                                      : row_bytes(type, MAX_F32_DEPTH);
    double sums[MAX_TOTALS * LANES] = {0};
    for (int64_t first = 0; first < p->k; first += MAX_F32_DEPTH) {
        for (int i = 0; first && i < BUNDLE_PANELS; i++)
            weights.panels[i].data += step, weights.panels[i].readable -= step;
        multiply_part(p, &weights, first, min64(MAX_F32_DEPTH, p->k - first), c, columns, totals);
        for (int i = 0; i < count; i++) sums[i] += totals[i / LANES][i % LANES];
    }
    for (int i = 0; i < count; i++) totals[i / LANES][i % LANES] = (float)sums[i];
}

static void find_totals(const block_operands *p, const bundle *weights, int64_t c, int columns,
                        vf32 *totals) {
    if (p->k > MAX_F32_DEPTH)
        multiply_long(p, *weights, c, columns, totals);
    else
        multiply_part(p, weights, 0, p->k, c, columns, totals);
}

static void multiply_panels(const block_operands *p, const char *matrix, int64_t row, int64_t step,
                            int64_t c, int64_t end) {
    bundle weights;
    take_panels(p->w, matrix, row, step, &weights);
    for (; c < end; c += DIRECT_COLUMNS) {
        const int columns = (int)min64(DIRECT_COLUMNS, end - c);
        vf32 totals[MAX_TOTALS];
        char *outputs[DIRECT_COLUMNS];
        const int64_t apart = step * p->out->nb[0];
        for (int i = 0; i < columns; i++) {
            outputs[i] = output_at(p, c + i, row);
            /* A store that misses the cache holds up all those after it. */
            for (int place = 0; place < weights.count; place++)
                __builtin_prefetch(outputs[i] + place * apart, 1);
        }
        find_totals(p, &weights, c, columns, totals);
        for (int i = 0; i < columns; i++) {
            for (int place = 0; place < weights.count; place++)
                store_totals(p, totals + i * BUNDLE_PANELS + place, 1, weights.panels[place].rows,
                             outputs[i] + place * apart);
        }
    }
}

void bundle_totals(const block_operands *p, const char *matrix, int64_t index, int64_t c,
                   int columns, vf32 *totals) {
    bundle weights;
    take_panels(p->w, matrix, index * LANES, bundle_row(p->w->ne[1], 0, 1), &weights);
    find_totals(p, &weights, c, columns, totals);
}

void multiply_bundle(const block_operands *p, const char *matrix, int64_t index, int64_t c,
                     int64_t end) {
    multiply_panels(p, matrix, index * LANES, bundle_row(p->w->ne[1], 0, 1), c, end);
}

void multiply_panel(const block_operands *p, const char *matrix, int64_t row, int64_t c,
                    int64_t end) {
    multiply_panels(p, matrix, row, p->w->ne[1], c, end);
}
