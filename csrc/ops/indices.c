#include "ops/indices.h"

#include <inttypes.h>
#include <stdatomic.h>

enum { CHECKED_PER_PIECE = 1 << 15 };

/* One of the differences is negative for an index outside [low, last]. */
INLINE bool any_outside(int type, int64_t stride, const char *from, int64_t count, int64_t low,
                        int64_t last) {
    uint64_t signs = 0;
    for (int64_t i = 0; i < count; i++) {
        const uint64_t index = index_at(type, from + i * stride);
        signs |= (index - low) | (last - index);
    }
    return signs >> 63;
}

typedef struct {
    sim_tensor index;
    int64_t low, end;
    _Atomic bool *failed;
} check_job;

static void check_range(const void *argument, int64_t begin, int64_t end, int thread) {
    (void)thread;
    const check_job *job = argument;
    const sim_tensor *index = &job->index;
    for (int64_t count; begin < end; begin += count) {
        count = min64(end - begin, index->ne[0] - begin % index->ne[0]);
        if (WITH_INDEX_LAYOUT(any_outside, index->type, index->nb[0], tensor_at(index, 0, begin),
                              count, job->low, job->end - 1))
            *job->failed = true;
    }
}

sim_status check_indices(const sim_tensor *index, int64_t low, int64_t end, run_context *context) {
    _Atomic bool failed = false;
    check_job job = {*index, low, end, &failed};
    const int64_t count = tensor_count(index, 0);
    if (is_contiguous(index)) job.index.ne[0] = count, job.index.nb[0] = type_bytes(index->type);
    parallel_for(&context->team, count, CHECKED_PER_PIECE, check_range, &job);
    for (int64_t i = 0; failed && i < count; i++) {
        const int64_t entry = index_at(index->type, tensor_at(index, 0, i));
        if (entry < low || entry >= end)
            return fail(context->error, SIM_BAD_INDEX,
                        "index holds %" PRId64 "; it must be at least %" PRId64
                        " and below %" PRId64,
                        entry, low, end);
    }
    return SIM_OK;
}

INLINE void convert_indices(int type, int64_t stride, int from_type, const char *restrict from,
                            char *to, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        const int64_t index = index_at(from_type, from + i * type_bytes(from_type));
        if (type == TYPE_i32)
            *(int32_t *)(to + i * stride) = (int32_t)index;
        else
            *(int64_t *)(to + i * stride) = index;
    }
}

void store_indices(int from_type, const void *from, int type, char *to, int64_t stride,
                   int64_t count) {
    if (from_type == TYPE_i32)
        WITH_INDEX_LAYOUT(convert_indices, type, stride, TYPE_i32, from, to, count);
    else
        WITH_INDEX_LAYOUT(convert_indices, type, stride, TYPE_i64, from, to, count);
}
