/* The steps of a block of rows that reads a block-type cache by its codes. */
#pragma once

#include "ops/attention/block.h"

void round_block_queries(const attention *a, float *spare_row, const row_block *b)
    PER_TARGET(round_block_queries);

/* The keys of `kv`, of which the first is key `first`. */
void attend_by_codes(const attention *a, const block_buffers *buffers, row_block *b,
                     const matrix_block kv[2], int64_t first, lookahead next[2])
    PER_TARGET(attend_by_codes);

/* Each row's weighted sum of values, at the start of its partial result. */
void collect_coded_sums(const attention *a, const row_block *b, float *partials)
    PER_TARGET(collect_coded_sums);
