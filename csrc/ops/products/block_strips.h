/* A piece of a product with block-type weights: a few of their rows, times some columns. */
#pragma once

#include "kernels/block_dot.h"
#include "kernels/convert.h"
#include "ops/products/product.h"
#include "ops/products/tuning.h"

enum {
    STRIP_ROWS = STRIP_PANELS * LANES,
    /* A tile of few registers reads its strip slowly enough for L2, and so can start less often. */
    CHUNKS_AT_ONCE = VEC_REGISTERS >= 32 ? 1 : LONG_CHUNK,
};

typedef struct {
    const sim_tensor *w, *x, *out;
    block_kernels kernels;
    char *activations;          /* every row of x, rounded */
    const column_route *routes; /* or NULL, where column c is row c of both */
    int64_t k, column_size;     /* elements, and bytes once rounded */
    int64_t chunk;              /* elements expanded at a time */
} block_operands;

typedef struct {
    vu32 strip[CHUNKS_AT_ONCE * MAX_CHUNK_BYTES / VEC_BYTES];
    vf32 totals[MAX_BAND * STRIP_PANELS];
} strip_scratch;

/* Whether so many columns pay for expanding the weights. */
INLINE bool is_tiled(const block_kernels *kernels, int64_t k, int64_t columns) {
    return columns > kernels->direct_columns && k && k <= MAX_F32_DEPTH;
}

/* Column c, rounded, from element `first` on, which starts a segment. */
INLINE column column_at(const block_operands *p, int64_t c, int64_t first) {
    const char *start = p->activations + (p->routes ? p->routes[c].x : c) * p->column_size;
    return segment_at(p->kernels.activations, start, first / SEGMENT);
}

INLINE char *output_at(const block_operands *p, int64_t c, int64_t row) {
    return tensor_at(p->out, 1, p->routes ? p->routes[c].out : c) + row * p->out->nb[0];
}

INLINE bool is_whole_store(const block_operands *p, int panels, int64_t rows) {
    return rows == panels * LANES && p->out->type == TYPE_f32 && p->out->nb[0] == sizeof(float);
}

INLINE void store_totals(const block_operands *p, const vf32 *totals, int panels, int64_t rows,
                         char *to) {
    if (is_whole_store(p, panels, rows)) {
        UNROLL
        for (int i = 0; i < panels; i++) vf32_store(to + i * VEC_BYTES, totals[i]);
    } else {
        row_from_f32(p->out->type, (const float *)totals, to, p->out->nb[0], rows);
    }
}

/* The STRIP_ROWS rows of `matrix` from `row` on, times columns [c, end): at most MAX_BAND. */
void multiply_strip(const block_operands *p, const char *matrix, int64_t row, int64_t c,
                    int64_t end, strip_scratch *scratch) PER_TARGET(multiply_strip);
