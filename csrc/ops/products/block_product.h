/* What products with block-type weights share, whichever matrix each column meets. */
#pragma once

#include "ops/products/block_strips.h"
#include "ops/products/product.h"

/* Rounds the node's activations into the kept memory, unless they are there already. */
block_operands prepare_blocks(const sim_node *node, run_context *context)
    PER_TARGET(prepare_blocks);
