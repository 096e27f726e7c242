/* A piece of a product with block-type weights: a few of their rows, times some columns. */
#pragma once

#include "kernels/block_dot.h"
#include "ops/products/tuning.h"
#include "runtime/tensor.h"

enum { STRIP_ROWS = STRIP_PANELS * LANES };

/* Where a column is read and written: its row of x, and of the output. */
typedef struct {
    int64_t x, out;
} column_route;

typedef struct {
    const sim_tensor *w, *x, *out;
    block_kernels kernels;
    char *activations;          /* every row of x, rounded */
    const column_route *routes; /* or NULL, where column c is row c of both */
    int64_t k, column_size;     /* elements, and bytes once rounded */
    int64_t chunk;              /* elements expanded at a time */
} block_operands;

typedef struct {
    vu32 strip[MAX_CHUNK_BYTES / VEC_BYTES];
    vf32 totals[MAX_BAND * STRIP_PANELS];
} strip_scratch;

/* Whether so many columns pay for expanding the weights. */
INLINE bool is_tiled(const block_kernels *kernels, int64_t k, int64_t columns) {
    return columns > kernels->direct_columns && k && k <= MAX_F32_DEPTH;
}

/* The LANES rows of `matrix` from `row` on, times columns [c, end). */
void multiply_panel(const block_operands *p, const char *matrix, int64_t row, int64_t c,
                    int64_t end) PER_TARGET(multiply_panel);

/* The same for STRIP_ROWS rows, and at most MAX_BAND columns. */
void multiply_strip(const block_operands *p, const char *matrix, int64_t row, int64_t c,
                    int64_t end, strip_scratch *scratch) PER_TARGET(multiply_strip);
