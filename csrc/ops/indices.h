/* Reading index tensors. */
#pragma once

#include "runtime/op.h"

INLINE bool type_is_index(int type) { return type == TYPE_i32 || type == TYPE_i64; }

/* SIM_BAD_INDEX, naming the first offender, unless every entry is in [low, end). */
sim_status check_indices(const sim_tensor *index, int64_t low, int64_t end, run_context *context)
    PER_TARGET(check_indices);

/* Turns `count` checked indices, `stride` bytes apart, into multiples of `scale`. A negative one
 * first has `wrap` added. */
void index_offsets(int type, const char *from, int64_t stride, int64_t count, int64_t wrap,
                   int64_t scale, int64_t *offsets) PER_TARGET(index_offsets);

/* The reverse, with no scale. */
void store_indices(int type, const int64_t *from, char *to, int64_t stride, int64_t count)
    PER_TARGET(store_indices);
