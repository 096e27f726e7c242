/* A piece of a product with block-type weights and few columns. Bundle i of a matrix is panel i of
 * each of its quarters, so a thread that takes bundles in order reads four long runs of memory. */
#pragma once

#include "kernels/block_direct.h"
#include "ops/products/block_strips.h"

INLINE int64_t bundle_count(int64_t rows) { return ceil_div(rows, BUNDLE_PANELS * LANES); }

/* Where one of a bundle's panels starts. In the last few bundles, that may be past the last row. */
INLINE int64_t bundle_row(int64_t rows, int64_t index, int place) {
    return (place * bundle_count(rows) + index) * LANES;
}

/* Bundle `index` of `matrix`, times at most DIRECT_COLUMNS columns from c on. The product of its
 * panel p and column c + i is left in totals[i * BUNDLE_PANELS + p]. */
void bundle_totals(const block_operands *p, const char *matrix, int64_t index, int64_t c,
                   int columns, vf32 *totals) PER_TARGET(bundle_totals);

/* The same for columns [c, end), into the output. */
void multiply_bundle(const block_operands *p, const char *matrix, int64_t index, int64_t c,
                     int64_t end) PER_TARGET(multiply_bundle);

/* And for the LANES rows from `row` on alone. */
void multiply_panel(const block_operands *p, const char *matrix, int64_t row, int64_t c,
                    int64_t end) PER_TARGET(multiply_panel);
