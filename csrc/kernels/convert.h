/* Between stored types and f32. */
#pragma once

#include "simd/simd.h"
#include "types.h"

/* An f8_e4m3 is the top of an f16 that is 256 times too small, but for the NaN. */
INLINE vf32 vf32_from_f8(vu8 bytes) {
    const vu16 halves = (vu16)vi16_from_i8((vi8)bytes) << 7 & 0xBF80;
    return vf32_from_f16(halves | ((halves + 0x80) & 0x4000)) * 256;
}

/* To nearest, ties to even, and no further than 448. */
INLINE vu8 vf32_to_f8(vf32 v) {
    const vf32 size = vf32_min(vf32_abs(v), vf32_splat(448));
    const vi32 normal = ((vi32)size - (120 << 23) + 0x7FFFF + ((vi32)size >> 20 & 1)) >> 20;
    /* The sum's last place is the smallest step, so the addition does the rounding. */
    const vi32 subnormal = (vi32)(size + 0x1p14f) - (vi32)vf32_splat(0x1p14f);
    const vi32 bits = vi32_select(size < 0x1p-6f, subnormal, normal) | ((v != v) & 0x7F);
    return vu8_from_u32((vu32)bits | ((vu32)v >> 24 & 0x80));
}

INLINE vf32 vf32_load_f8(const void *from) {
    if (LANES == 16) return vf32_from_f8(vu8_load_quad(from));
    uint64_t bytes = 0;
    memcpy(&bytes, from, min64(LANES, sizeof bytes));
    return vf32_from_f8((vu8)(bytes + (vu64){0}));
}

/* LANES adjacent elements of a float type or f8_e4m3, which should be a constant. */
INLINE vf32 floats_load(int type, const void *from) {
    if (type == TYPE_f32) return vf32_load(from);
    if (type == TYPE_f8_e4m3) return vf32_load_f8(from);
    return type == TYPE_f16 ? vf32_load_f16(from) : (vf32)(vu32_load_u16(from) << 16);
}

/* One element, in the first lane. */
INLINE vf32 float_load(int type, const void *from) {
    if (type == TYPE_f32) return (vf32)vi32_load_splat(from);
    if (type == TYPE_f8_e4m3) return vf32_from_f8(*(const uint8_t *)from + (vu8){0});
    const vu16 halves = *(const uint16_t *)from + (vu16){0};
    return type == TYPE_f16 ? vf32_from_f16(halves) : vf32_from_bf16(halves);
}

INLINE void floats_store(int type, void *to, vf32 v) {
    if (type == TYPE_f32) return vf32_store(to, v);
    if (type == TYPE_f8_e4m3) return vu8_store_part(to, vf32_to_f8(v), LANES);
    const vu16 halves = type == TYPE_f16 ? vf32_to_f16(v) : vf32_to_bf16(v);
    memcpy(to, &halves, VEC_BYTES / 2);
}

/* The same for `count` elements, up to LANES. The other lanes load as zero. */
INLINE vf32 floats_load_part(int type, const void *from, int64_t count) {
    if (type == TYPE_f32) return vf32_load_part(from, count);
    if (type == TYPE_f8_e4m3) return vf32_from_f8(vu8_load_part(from, count));
    const vu16 halves = (vu16)vu8_load_part(from, 2 * count);
    return type == TYPE_f16 ? vf32_from_f16(halves) : vf32_from_bf16(halves);
}

INLINE void floats_store_part(int type, void *to, vf32 v, int64_t count) {
    if (type == TYPE_f32) return vf32_store_part(to, v, count);
    if (type == TYPE_f8_e4m3) return vu8_store_part(to, vf32_to_f8(v), count);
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

/* The reverse, for a type that is type_is_storable, or f8_e4m3. Both also convert f64 and i32. An
 * i32 is truncated and held within its range, with 0 for NaN. */
void row_from_f32(int type, const float *from, void *to, int64_t stride, int64_t count)
    PER_TARGET(row_from_f32);

/* Transposes `rows` by `columns` floats, both rounded up to whole vectors. Strides count floats. */
void transpose_floats(const float *from, int64_t from_stride, float *to, int64_t to_stride,
                      int64_t rows, int64_t columns) PER_TARGET(transpose_floats);
