/* MUL_MAT_ID on weights of a plain type. */
#pragma once

#include "ops/products/product.h"

/* The product of one expert with some columns, as a MUL_MAT node. */
typedef struct {
    sim_node node;
    sim_tensor w, x, out;
} expert_product;

/* Of so many rows of weights, with dense x and output, none of which has an address yet. */
const sim_node *describe_expert(expert_product *p, const sim_node *node, int64_t rows,
                                int64_t columns) PER_TARGET(describe_expert);

size_t plain_experts_scratch(const sim_node *node, int threads) PER_TARGET(plain_experts_scratch);
void multiply_plain_experts(const sim_node *node, run_context *context)
    PER_TARGET(multiply_plain_experts);
