/* What the kernels on rows of floats share. */
#pragma once

#include "kernels/convert.h"

/* Calls an INLINE routine with a float type as its constant first argument. */
#define WITH_FLOAT_TYPE(type, routine, ...)                                                        \
    ((type) == TYPE_f32   ? routine(TYPE_f32, __VA_ARGS__)                                         \
     : (type) == TYPE_f16 ? routine(TYPE_f16, __VA_ARGS__)                                         \
                          : routine(TYPE_bf16, __VA_ARGS__))

/* One body serves a loop and its tail: `count` is the constant LANES, or less. */
INLINE vf32 floats_load_some(int type, const void *from, int64_t count) {
    return count == LANES ? floats_load(type, from) : floats_load_part(type, from, count);
}

INLINE void floats_store_some(int type, void *to, vf32 v, int64_t count) {
    count == LANES ? floats_store(type, to, v) : floats_store_part(type, to, v, count);
}

/* Lane r is the fold of rows[r], for `count` rows. It may write to the others. */
INLINE vf32 vf32_fold_rows(fold_kind kind, vf32 rows[LANES], int count) {
    if (count == 1) return (vf32)vec_fold(kind, (vu32)rows[0]);
    if (count <= 4) {
        vu32 v[4];
        UNROLL
        for (int r = 0; r < 4; r++) v[r] = (vu32)rows[r < count ? r : 0];
        vu32_transpose_quads(v);
        const vu32 low = vec_combine(kind, v[0], v[1]), high = vec_combine(kind, v[2], v[3]);
        return (vf32)vec_fold_quads(kind, vec_combine(kind, low, high));
    }
    for (int r = count; r < LANES; r++) rows[r] = rows[0];
    return (vf32)vec_fold_each(kind, (const vu32 *)rows);
}
