/* Masks of logits, as terms to add: floats as they are, and for bool 0 (true) or -infinity. */
#pragma once

#include "kernels/convert.h"

INLINE vf32 mask_from_bools(vu8 bools) {
    return (vf32)((vi32_from_u8(bools) == 0) & (vi32)vf32_splat(-INFINITY));
}

/* `count` adjacent elements, up to LANES; the other lanes hold no NaN. `type` should be a constant.
 */
INLINE vf32 mask_load_part(int type, const void *from, int64_t count) {
    if (type != TYPE_bool) return floats_load_part(type, from, count);
    return mask_from_bools(vu8_load_part(from, count));
}

INLINE vf32 mask_load(int type, const void *from) {
    if (type != TYPE_bool) return floats_load(type, from);
    if (LANES == 16) return mask_from_bools(vu8_load_quad(from));
    uint64_t bools = 0;
    memcpy(&bools, from, min64(LANES, sizeof bools));
    return mask_from_bools((vu8)(vu64){bools});
}

/* `count` elements of any mask type, `stride` bytes apart. */
INLINE void mask_to_f32(int type, const char *from, int64_t stride, float *to, int64_t count) {
    if (type != TYPE_bool) return row_to_f32(type, from, stride, to, count);
    int64_t i = 0;
    if (stride == 1)
        for (; i + LANES <= count; i += LANES) vf32_store(to + i, mask_load(TYPE_bool, from + i));
    for (; i < count; i++) to[i] = from[i * stride] ? 0 : -INFINITY;
}
