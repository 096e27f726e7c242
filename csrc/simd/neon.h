/* NEON with the dot product extension. portable.h states what each primitive does. */
#pragma once

#define VEC_BYTES 16
#define VEC_REGISTERS 32
#define VEC_DOT_WIDE 1
#define VEC_DOT_BIAS 0
#define VEC_DOT_BF16 0
#define VEC_WIDENING_LOADS 0
#define VEC_POWERS 0
#define VEC_GATHERS_U16 0

#include <arm_neon.h>

#include "simd/vectors.h"

INLINE vu8 vu8_load_part(const void *from, int64_t size) {
    if (size == VEC_BYTES) return vu8_load(from);
    const uint8_t *at = (const uint8_t *)from + size;
    uint64_t rest = 0, first;
    uint32_t four;
    uint16_t two;
    if (size & 1) rest = *--at;
    if (size & 2) memcpy(&two, at -= 2, 2), rest = rest << 16 | two;
    if (size & 4) memcpy(&four, at -= 4, 4), rest = rest << 32 | four;
    if (size < 8) return (vu8)(vu64){rest, 0};
    memcpy(&first, from, 8);
    return (vu8)(vu64){first, rest};
}

INLINE void vu8_store_part(void *to, vu8 v, int64_t size) {
    if (size == VEC_BYTES) return vu8_store(to, v);
    if (size & 8) memcpy(to, &v, 8);
    store_under_eight((char *)to + (size & 8), ((vu64)v)[size >> 3], size);
}

INLINE vf32 vf32_load_part(const void *from, int64_t count) {
    return (vf32)vu8_load_part(from, 4 * count);
}

INLINE void vf32_store_part(void *to, vf32 v, int64_t count) {
    vu8_store_part(to, (vu8)v, 4 * count);
}

INLINE vu8 vu8_load_half(const void *from) { return (vu8)vcombine_u8(vld1_u8(from), vdup_n_u8(0)); }

INLINE vu8 vu8_load_quad(const void *from) { return vu8_load(from); }
INLINE vu32 vu32_load_quads(const char *from, int64_t stride) {
    return (void)stride, (vu32)vu8_load(from);
}
INLINE vu32 vu32_load_lane(vu32 v, const uint32_t *from, int lane) { return v[lane] = *from, v; }
INLINE void vu8_stream(void *to, vu8 v) { vu8_store(to, v); }
INLINE void vec_stream_fence(void) {}

INLINE vf32 vf32_fma(vf32 a, vf32 b, vf32 c) {
    return (vf32)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
}
INLINE vf32 vf32_max(vf32 a, vf32 b) { return vf32_select(a > b, a, b); }
INLINE vf32 vf32_min(vf32 a, vf32 b) { return vf32_select(a < b, a, b); }
INLINE vi32 vi32_max(vi32 a, vi32 b) { return (vi32)vmaxq_s32((int32x4_t)a, (int32x4_t)b); }
INLINE vf32 vf32_if_less(vf32 a, vf32 b, vf32 yes, vf32 no) { return vf32_select(a < b, yes, no); }
INLINE vi32 vi32_round(vf32 v) { return (vi32)vcvtnq_s32_f32((float32x4_t)v); }
INLINE vf32 vf32_floor(vf32 x) { return (vf32)vrndmq_f32((float32x4_t)x); }

#define EXTREME(bits, lanes)                                                                       \
    (kind == MAX_SIGNED                                                                            \
         ? (vu8)vmaxq_s##bits((int##bits##x##lanes##_t)a, (int##bits##x##lanes##_t)b)              \
     : kind == MIN_SIGNED                                                                          \
         ? (vu8)vminq_s##bits((int##bits##x##lanes##_t)a, (int##bits##x##lanes##_t)b)              \
         : (vu8)vmaxq_u##bits((uint##bits##x##lanes##_t)a, (uint##bits##x##lanes##_t)b))
INLINE vu8 vec_extreme(extreme_kind kind, int size, vu8 a, vu8 b) {
    if (size == 8) return vec_extreme_by_comparing(kind, size, a, b);
    return size == 1 ? EXTREME(8, 16) : size == 2 ? EXTREME(16, 8) : EXTREME(32, 4);
}
#undef EXTREME

INLINE bool vi32_is_zero(vi32 v) { return !vmaxvq_u32((uint32x4_t)v); }

INLINE uint64_t vu8_top_bits(vu8 v) {
    const vu8 places = {1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128};
    const uint8x16_t bits = (uint8x16_t)((vu8)((vi8)v >> 7) & places);
    return vaddv_u8(vget_low_u8(bits)) | (uint64_t)vaddv_u8(vget_high_u8(bits)) << 8;
}

INLINE vi16 vi16_from_i8(vi8 v) { return (vi16)vmovl_s8(vget_low_s8((int8x16_t)v)); }
INLINE vu32 vu32_from_u16(vu16 v) { return (vu32)vmovl_u16(vget_low_u16((uint16x8_t)v)); }
INLINE vi32 vi32_from_u8(vu8 v) {
    return (vi32)vu32_from_u16((vu16)vmovl_u8(vget_low_u8((uint8x16_t)v)));
}
INLINE vi32 vi32_from_i8(vi8 v) {
    return (vi32)vmovl_s16(vget_low_s16((int16x8_t)vi16_from_i8(v)));
}
INLINE vu16 vu16_from_u32(vu32 v) { return (vu16)vuzp1q_u16((uint16x8_t)v, (uint16x8_t)v); }
INLINE vu8 vu8_from_u32(vu32 v) {
    return (vu8)vqtbl1q_u8((uint8x16_t)v, (uint8x16_t)vi32_splat(0x0C080400));
}
INLINE vi8 vi8_from_i32(const vi32 v[4]) {
    return (vi8)vuzp1q_s8((int8x16_t)vuzp1q_s16((int16x8_t)v[0], (int16x8_t)v[1]),
                          (int8x16_t)vuzp1q_s16((int16x8_t)v[2], (int16x8_t)v[3]));
}

INLINE vf32 vf32_from_f16(vu16 halves) {
    return (vf32)vcvt_f32_f16(vreinterpret_f16_u16(vget_low_u16((uint16x8_t)halves)));
}

INLINE vu16 vf32_to_f16(vf32 v) {
    return (vu16)vcombine_u16(vreinterpret_u16_f16(vcvt_f16_f32((float32x4_t)v)), vdup_n_u16(0));
}

INLINE vu32 vu32_zip_low(vu32 a, vu32 b) { return (vu32)vzip1q_u32((uint32x4_t)a, (uint32x4_t)b); }
INLINE vu32 vu32_zip_high(vu32 a, vu32 b) { return (vu32)vzip2q_u32((uint32x4_t)a, (uint32x4_t)b); }
INLINE vu32 vu32_join_low(vu32 a, vu32 b) { return (vu32)vzip1q_u64((uint64x2_t)a, (uint64x2_t)b); }
INLINE vu32 vu32_join_high(vu32 a, vu32 b) {
    return (vu32)vzip2q_u64((uint64x2_t)a, (uint64x2_t)b);
}
INLINE vi16 vi16_zip_low(vi16 a, vi16 b) { return (vi16)vzip1q_s16((int16x8_t)a, (int16x8_t)b); }
INLINE vi16 vi16_zip_high(vi16 a, vi16 b) { return (vi16)vzip2q_s16((int16x8_t)a, (int16x8_t)b); }
INLINE vu32 vu32_even_quads(vu32 a, vu32 b) { return (void)b, a; }
INLINE vu32 vu32_odd_quads(vu32 a, vu32 b) { return (void)a, b; }

INLINE vu8 vu8_lookup(const void *table, vu8 index) {
    return (vu8)vqtbl1q_u8(vld1q_u8(table), (uint8x16_t)index);
}

INLINE vu8 vu8_shuffle(vu8 v, vu8 index) {
    return (vu8)vqtbl1q_u8((uint8x16_t)v, (uint8x16_t)index);
}

INLINE vi32 vi32_dot_codes(vi32 partial, vu8 codes, vi8 x) {
    return (vi32)vdotq_s32((int32x4_t)partial, (int8x16_t)codes, (int8x16_t)x);
}

INLINE vi32 vi32_dot_total(vi32 partial) { return partial; }
INLINE vi32 vi32_dot_bytes(vi32 sum, vu8 biased, vi8 x) { return vi32_dot_codes(sum, biased, x); }

INLINE vi32 vi32_dot_i16(vi32 sum, vi16 a, vi16 b) {
    const int32x4_t low = vmull_s16(vget_low_s16((int16x8_t)a), vget_low_s16((int16x8_t)b));
    return (vi32)((vu32)sum + (vu32)vpaddq_s32(low, vmull_high_s16((int16x8_t)a, (int16x8_t)b)));
}
