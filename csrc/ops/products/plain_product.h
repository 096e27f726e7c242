/* Products whose weights lie nowhere in memory, such as the patches of a convolution. */
#pragma once

#include "runtime/op.h"

typedef struct {
    int64_t matrix, row, rows, k, depth;
} weight_range;

typedef struct {
    /* Writes `depth` runs of `rows` floats, `stride` floats apart, and may spill one vector past
     * the last whole one of each. */
    void (*make)(const void *source, weight_range range, float *to, int64_t stride);
    const void *source;
} weight_maker;

/* As plain_product's. With a maker, the node's w is f32 with strides of 0, and is never read. */
size_t plain_product_scratch(const sim_node *node, const weight_maker *maker, int threads)
    PER_TARGET(plain_product_scratch);
void multiply_plain(const sim_node *node, const weight_maker *maker, run_context *context)
    PER_TARGET(multiply_plain);
