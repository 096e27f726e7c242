#include "ops/products/block_gating.h"

#include "ops/ops.h"

gating plan_gating(const sim_node *gated, const block_job *jobs) {
#define X(name, ...) [OP_##name] = map_##name,
    static map_kernel *const kernels[] = {GATED_MAPS(X)};
#undef X
    gating g = {.jobs = jobs, .out = gated->dst[0], .kernel = kernels[gated->op]};
    for (int i = 0; i < MAP_PARAMS; i++) g.form.params[i] = (float)gated->params[i];
    return g;
}

/* An output in which the strip from `row` on falls on `values`, one column after another. */
static sim_tensor strip_output(vf32 *values, int64_t row) {
    return (sim_tensor){.data = (void *)((uintptr_t)values - row * sizeof(float)),
                        .type = TYPE_f32,
                        .rank = 2,
                        .ne = {row + STRIP_ROWS, MAX_BAND},
                        .nb = {sizeof(float), STRIP_ROWS * sizeof(float)}};
}

/* The gate's operands, with the gated op's output. */
static block_operands writing(const gating *g) {
    block_operands p = g->jobs->operands;
    p.out = g->out;
    return p;
}

static void gate_strip(const gating *g, const band_operands *bands, int64_t row,
                       strip_scratch *strip, gating_scratch *scratch) {
    const block_operands to = writing(g);
    const int64_t rows = min64(STRIP_ROWS, g->out->ne[0] - row);
    const int64_t begin = bands->begin, columns = bands->end - begin;
    for (int64_t c = 0; c < columns; c++)
        scratch->routes[c] = (column_route){to.routes ? to.routes[begin + c].x : begin + c, c};
    if (rows < STRIP_ROWS) memset(scratch->values, 0, sizeof scratch->values);
    for (int side = 0; side < 2; side++) {
        const sim_tensor out = strip_output(scratch->values[side], row);
        block_operands p = g->jobs[side].operands;
        p.out = &out;
        p.routes = scratch->routes;
        multiply_strip(&p, bands[side].matrix, row, 0, columns, strip);
    }
    vf32 *values = scratch->values[0];
    g->kernel(&g->form, (float *)values, (float *)scratch->values[1], (float *)values,
              columns * STRIP_ROWS);
    for (int64_t c = 0; c < columns; c++)
        store_totals(&to, values + c * STRIP_PANELS, STRIP_PANELS, rows,
                     output_at(&to, begin + c, row));
}

static void gate_bundle(const gating *g, const band_operands *bands, int64_t index) {
    const block_operands to = writing(g);
    const int64_t height = g->out->ne[0];
    for (int64_t c = bands->begin; c < bands->end; c += DIRECT_COLUMNS) {
        const int columns = (int)min64(DIRECT_COLUMNS, bands->end - c);
        vf32 values[2][DIRECT_COLUMNS * BUNDLE_PANELS];
        for (int side = 0; side < 2; side++)
            bundle_totals(&g->jobs[side].operands, bands[side].matrix, index, c, columns,
                          values[side]);
        g->kernel(&g->form, (float *)values[0], (float *)values[1], (float *)values[0],
                  columns * BUNDLE_PANELS * LANES);
        for (int i = 0; i < columns * BUNDLE_PANELS; i++) {
            const int64_t row = bundle_row(height, index, i % BUNDLE_PANELS);
            if (row < height)
                store_totals(&to, &values[0][i], 1, min64(LANES, height - row),
                             output_at(&to, c + i / BUNDLE_PANELS, row));
        }
    }
}

void gate_parts(const gating *g, int64_t begin, int64_t end, strip_scratch *strip,
                gating_scratch *scratch) {
    for (int64_t i = begin; i < end; i++) {
        const int64_t band = i / g->jobs->band_parts, part = i % g->jobs->band_parts;
        const band_operands bands[] = {band_at(&g->jobs[0], band), band_at(&g->jobs[1], band)};
        if (bands->tiled)
            gate_strip(g, bands, part * STRIP_ROWS, strip, scratch);
        else if (bundle_of_part(g->jobs, part) >= 0)
            gate_bundle(g, bands, bundle_of_part(g->jobs, part));
    }
}
