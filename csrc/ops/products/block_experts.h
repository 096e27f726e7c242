/* MUL_MAT_ID on block-type weights. */
#pragma once

#include "ops/products/product.h"

/* The slots that chose each expert, in order, as lists that end in -1. */
typedef struct {
    int64_t *first; /* of each expert */
    int64_t *next;  /* after each slot */
} slot_lists;

size_t block_experts_scratch(const sim_node *node, int threads) PER_TARGET(block_experts_scratch);
void multiply_block_experts(const sim_node *node, slot_lists slots, run_context *context)
    PER_TARGET(multiply_block_experts);
