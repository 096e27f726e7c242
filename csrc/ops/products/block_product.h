/* MUL_MAT and MUL_MAT_ID on block-type weights, several of which can be one job. */
#pragma once

#include "ops/products/product.h"

/* Products of one op that read the same x, and the same ids with as many experts. Their outputs
 * overlap no operand of any of them. */
typedef struct {
    const sim_node *nodes[MOST_TOGETHER];
    int count;
    /* Optional: a gated op of the first two nodes' outputs, which then are not written. No id is
     * SKIPPED, and the gated output overlaps no weights. */
    const sim_node *gated;
} product_group;

/* Whether it pays to give these two products a gated op. */
bool are_worth_gating(const sim_node *gate, const sim_node *up) PER_TARGET(are_worth_gating);

size_t block_group_scratch(const product_group *group, int threads) PER_TARGET(block_group_scratch);
void multiply_block_group(const product_group *group, run_context *context)
    PER_TARGET(multiply_block_group);
