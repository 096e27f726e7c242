/* Reading index tensors. */
#pragma once

#include "runtime/op.h"

/* SIM_BAD_INDEX, naming the first offender, unless every entry is in [low, end). */
sim_status check_indices(const sim_tensor *index, int64_t low, int64_t end, run_context *context)
    PER_TARGET(check_indices);

/* Writes `count` of them, `stride` bytes apart. */
void store_indices(int from_type, const void *from, int type, char *to, int64_t stride,
                   int64_t count) PER_TARGET(store_indices);
