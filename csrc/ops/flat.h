/* A tensor of any strides as one sequence of floats, innermost axis first. With merge_axes applied
 * beforehand, most ranges lie in one row. */
#pragma once

#include "runtime/op.h"

/* A range that is worth staging at once. It is a whole number of any type's blocks. */
enum { FLAT_CHUNK = 1024 };

INLINE sim_tensor flattened(const sim_tensor *t) {
    sim_tensor flat = *t;
    merge_axes(&flat, 1);
    return flat;
}

INLINE bool is_dense_f32(const sim_tensor *t) { return t->type == TYPE_f32 && rows_are_dense(t); }

/* Elements [first, first + count): where they lie, if they are adjacent f32, or else `buffer`. */
INLINE float *floats_place(const sim_tensor *t, int64_t first, int64_t count, float *buffer) {
    if (!is_dense_f32(t)) return buffer;
    const int64_t column = first < t->ne[0] ? first : first % t->ne[0];
    return column + count <= t->ne[0] ? (float *)tensor_at(t, 0, first) : buffer;
}

/* Gives floats_place, having filled the buffer if need be. */
const float *read_floats(const sim_tensor *t, int64_t first, int64_t count, float *buffer)
    PER_TARGET(read_floats);

/* Whether an op that may work in place should write its f32 results past the cache. */
INLINE bool streams_floats(const sim_node *node) {
    const sim_tensor *y = node->dst[0];
    for (int i = 0; i < SIM_MAX_SOURCES && node->src[i]; i++)
        if (node->src[i]->data == y->data) return false;
    return y->type == TYPE_f32 && outgrows_caches(node);
}

/* Does nothing where `values` is the elements' own place. */
void write_floats(const sim_tensor *t, int64_t first, int64_t count, const float *values)
    PER_TARGET(write_floats);
