/* Putting one row of keys (see kernels/order.h) in order, with a team or with one thread. */
#pragma once

#include "runtime/op.h"

typedef struct {
    int32_t *order, *kept, *positions;
    uint64_t *pairs[2];
    uint32_t *counts;
} sort_memory;

/* Enough for up to `count` keys. */
sort_memory take_sort_memory(scratch_layout *layout, int64_t count) PER_TARGET(take_sort_memory);

/* The positions of the `wanted` smallest keys, in order, earlier ones first among equals. They lie
 * in `memory`, and mean nothing if the team has been stopped. */
const int32_t *least_keys(thread_team *team, const int32_t *keys, int64_t count, int64_t wanted,
                          const sort_memory *memory) PER_TARGET(least_keys);
