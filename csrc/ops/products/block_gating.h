/* A gated op applied to each part of two products as soon as it is made, so that neither product
 * goes to memory. */
#pragma once

#include "kernels/map.h"
#include "ops/products/block_job.h"

typedef struct {
    vf32 values[2][MAX_BAND * STRIP_PANELS]; /* of the gate, and of up */
    column_route routes[MAX_BAND];
} gating_scratch;

typedef struct {
    const block_job *jobs; /* two of one shape, both cut as the first is */
    const sim_tensor *out;
    map_kernel *kernel;
    map_form form;
} gating;

gating plan_gating(const sim_node *gated, const block_job *jobs) PER_TARGET(plan_gating);

void gate_parts(const gating *g, int64_t begin, int64_t end, strip_scratch *strip,
                gating_scratch *scratch) PER_TARGET(gate_parts);
