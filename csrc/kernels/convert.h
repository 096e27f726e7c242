/* Between stored types and f32. */
#pragma once

#include "simd/simd.h"
#include "types.h"

/* LANES adjacent elements of a float type, which should be a constant. */
INLINE vf32 floats_load(int type, const void *from) {
    if (type == TYPE_f32) return vf32_load(from);
    return type == TYPE_f16 ? vf32_load_f16(from) : (vf32)(vu32_load_u16(from) << 16);
}

/* One element, in the first lane. */
INLINE vf32 float_load(int type, const void *from) {
    if (type == TYPE_f32) return (vf32)vi32_load_splat(from);
    const vu16 halves = *(const uint16_t *)from + (vu16){0};
    return type == TYPE_f16 ? vf32_from_f16(halves) : vf32_from_bf16(halves);
}

INLINE void floats_store(int type, void *to, vf32 v) {
    if (type == TYPE_f32) return vf32_store(to, v);
    const vu16 halves = type == TYPE_f16 ? vf32_to_f16(v) : vf32_to_bf16(v);
    memcpy(to, &halves, VEC_BYTES / 2);
}

/* The same for `count` elements, up to LANES. The other lanes load as zero. */
INLINE vf32 floats_load_part(int type, const void *from, int64_t count) {
    if (type == TYPE_f32) return vf32_load_part(from, count);
    const vu16 halves = (vu16)vu8_load_part(from, 2 * count);
    return type == TYPE_f16 ? vf32_from_f16(halves) : vf32_from_bf16(halves);
}

INLINE void floats_store_part(int type, void *to, vf32 v, int64_t count) {
    if (type == TYPE_f32) return vf32_store_part(to, v, count);
    vu8_store_part(to, (vu8)(type == TYPE_f16 ? vf32_to_f16(v) : vf32_to_bf16(v)), 2 * count);
}

/* Rows of a float type or of a block type, in whole blocks. */
typedef struct {
    const char *data;
    int type;
    int64_t rows, depth;
    int64_t row_stride, depth_stride;
} matrix_block;

/* Each row goes to `to_stride` floats after the one before. */
void rows_to_f32(const matrix_block *from, float *to, int64_t to_stride) PER_TARGET(rows_to_f32);

/* `count` elements, `stride` bytes apart. */
INLINE void row_to_f32(int type, const void *from, int64_t stride, float *to, int64_t count) {
    rows_to_f32(&(matrix_block){from, type, 1, count, 0, stride}, to, 0);
}

/* The reverse, for a type that is type_is_storable. Both also convert i32 and f64, as C does. */
void row_from_f32(int type, const float *from, void *to, int64_t stride, int64_t count)
    PER_TARGET(row_from_f32);

/* Transposes `rows` by `columns` floats, both rounded up to whole vectors. Strides count floats. */
void transpose_floats(const float *from, int64_t from_stride, float *to, int64_t to_stride,
                      int64_t rows, int64_t columns) PER_TARGET(transpose_floats);
