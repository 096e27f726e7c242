/* The ways to fuse nodes. Each has the two methods of a `fuser`.
 *
 * A host gives a tensor's memory to another once its last reader is past, so every way looks at the
 * addresses of each run before it changes the order of reads and writes. */
#pragma once

#include "runtime/fusion.h"

/* Block-type products that read the same activations, and a gated op of two of them. */
extern const fuser siblings PER_TARGET(siblings);
/* Consecutive nodes that treat each token by itself. */
extern const fuser chains PER_TARGET(chains);

bool is_block_product(const sim_node *node) PER_TARGET(is_block_product);
