/* A product with few columns, and too few rows for its threads, is cut along k too. */
#pragma once

#include "ops/products/block_job.h"

/* Into how many slices; 1 for none. */
int64_t depth_slices(const sim_node *node, int threads) PER_TARGET(depth_slices);

/* `partials` has room for an output in f32 for each slice. */
void multiply_slices(const block_job *job, int64_t slices, float *partials, thread_team *team)
    PER_TARGET(multiply_slices);
