/* Plain vector C, for any CPU. This file also states the contract of each primitive that an
 * instruction set's header defines. A quad is 16 bytes: four 32-bit lanes. */
#pragma once

#define VEC_BYTES 16
#define VEC_REGISTERS 16
/* Whether vi32_dot_codes sums in 32 bits, rather than in two halves of 16. */
#define VEC_DOT_WIDE 0
/* What vi32_dot_bytes wants added to its first operand: 128 makes it unsigned. */
#define VEC_DOT_BIAS 0
/* Whether there is a vf32_dot_bf16(sum, a, b), which adds two products to each lane. */
#define VEC_DOT_BF16 0
/* Whether there are a vf32_load_f16 and a vu32_load_u16 (see simd.h) of one instruction each. */
#define VEC_WIDENING_LOADS 0
/* Whether there are a vf32_fraction and a vf32_times_power (see math.h) that beat vf32_floor. */
#define VEC_POWERS 0
/* Whether there is a vu16_gather(table, size, index) that beats a load for each lane. `size` is a
 * constant power of two, from 64 to 2048. */
#define VEC_GATHERS_U16 0

#include <math.h>

#include "simd/vectors.h"

/* ---- Memory. A part is `size` bytes, up to a whole vector. Nothing past it is touched, and the
 * rest of a load is zero. */

INLINE vu8 vu8_load_part(const void *from, int64_t size) {
    vu8 v = {0};
    memcpy(&v, from, size);
    return v;
}
INLINE void vu8_store_part(void *to, vu8 v, int64_t size) { memcpy(to, &v, size); }
/* The same for `count` 32-bit lanes, which is cheaper on some targets. */
INLINE vf32 vf32_load_part(const void *from, int64_t count) {
    return (vf32)vu8_load_part(from, 4 * count);
}
INLINE void vf32_store_part(void *to, vf32 v, int64_t count) {
    vu8_store_part(to, (vu8)v, 4 * count);
}
/* Fills the first half or quad; the rest is undefined. */
INLINE vu8 vu8_load_half(const void *from) { return vu8_load_part(from, VEC_BYTES / 2); }
INLINE vu8 vu8_load_quad(const void *from) { return vu8_load(from); }
/* Quad i comes from `from + i * stride`. */
INLINE vu32 vu32_load_quads(const char *from, int64_t stride) {
    (void)stride;
    return (vu32)vu8_load(from);
}
/* `v` with one lane loaded. Only a target without VEC_GATHERS_U16 needs it. */
INLINE vu32 vu32_load_lane(vu32 v, const uint32_t *from, int lane) { return v[lane] = *from, v; }
/* An aligned store that bypasses the cache. vec_stream_fence must follow a task's last one. */
INLINE void vu8_stream(void *to, vu8 v) { vu8_store(to, v); }
INLINE void vec_stream_fence(void) {}

/* ---- Arithmetic */

/* a * b + c, with one rounding or two. */
INLINE vf32 vf32_fma(vf32 a, vf32 b, vf32 c) { return a * b + c; }
/* These give `b` when either is NaN. */
INLINE vf32 vf32_max(vf32 a, vf32 b) { return vf32_select(a > b, a, b); }
INLINE vf32 vf32_min(vf32 a, vf32 b) { return vf32_select(a < b, a, b); }
INLINE vi32 vi32_max(vi32 a, vi32 b) { return vi32_select(a > b, a, b); }
/* a < b ? yes : no */
INLINE vf32 vf32_if_less(vf32 a, vf32 b, vf32 yes, vf32 no) { return vf32_select(a < b, yes, no); }
/* To nearest, ties to even, for magnitudes below 2^22. */
INLINE vi32 vi32_round(vf32 v) { return (vi32)(v + 0x1.8p23f) - 0x4B400000; }
INLINE vf32 vf32_floor(vf32 x) {
    const vf32 size = vf32_abs(x);
    const vf32 nearest = (vf32)((vi32)((size + 0x1p23f) - 0x1p23f) | ((vi32)x & INT32_MIN));
    return vf32_if_less(size, vf32_splat(0x1p23f), vf32_if_less(x, nearest, nearest - 1, nearest),
                        x);
}

/* One of each pair of integers of `size` bytes. */
INLINE vu8 vec_extreme(extreme_kind kind, int size, vu8 a, vu8 b) {
    return vec_extreme_by_comparing(kind, size, a, b);
}

/* Whether every bit is clear. */
INLINE bool vi32_is_zero(vi32 v) { return !(((vu64)v)[0] | ((vu64)v)[1]); }

/* Bit i is the top bit of byte i. */
INLINE uint64_t vu8_top_bits(vu8 v) {
    const vu64 halves = (((vu64)v >> 7 & 0x0101010101010101) * 0x0102040810204080) >> 56;
    return halves[0] | halves[1] << 8;
}

/* ---- Conversions. Narrow values fill the first LANES places of their vector. */

INLINE vi32 vi32_from_u8(vu8 v) { return (vi32){v[0], v[1], v[2], v[3]}; }
INLINE vi32 vi32_from_i8(vi8 v) { return (vi32){v[0], v[1], v[2], v[3]}; }
INLINE vu32 vu32_from_u16(vu16 v) { return (vu32){v[0], v[1], v[2], v[3]}; }
/* Widens the first half of the bytes. */
INLINE vi16 vi16_from_i8(vi8 v) { return (vi16){v[0], v[1], v[2], v[3], v[4], v[5], v[6], v[7]}; }

/* These keep each lane's low bits. */
INLINE vu16 vu16_from_u32(vu32 v) { return (vu16){v[0], v[1], v[2], v[3]}; }
INLINE vu8 vu8_from_u32(vu32 v) { return (vu8){v[0], v[1], v[2], v[3]}; }
/* The lanes of four vectors, in order. One that does not fit a byte gives any byte. */
INLINE vi8 vi8_from_i32(const vi32 v[4]) {
    typedef int32_t all_lanes __attribute__((vector_size(4 * VEC_BYTES)));
    all_lanes lanes;
    memcpy(&lanes, v, sizeof lanes);
    return __builtin_convertvector(lanes, vi8);
}

INLINE vf32 vf32_from_f16(vu16 halves) {
    const vi32 bits = (vi32)vu32_from_u16(halves), magnitude = bits & 0x7FFF;
    const vi32 normal = (magnitude << 13) + (112 << 23) + ((magnitude >= 0x7C00) & 112 << 23);
    const vf32 subnormal = vf32_from_i32(magnitude) * 0x1p-24f;
    const vi32 sign = (vi32)((vu32)(bits & 0x8000) << 16);
    return (vf32)(vi32_select(magnitude < 0x400, (vi32)subnormal, normal) | sign);
}

/* To nearest, ties to even. */
INLINE vu16 vf32_to_f16(vf32 v) {
    const vi32 magnitude = (vi32)vf32_abs(v);
    const vi32 normal =
        (vi32)((vu32)magnitude - (112 << 23) + 0xFFF + ((vu32)magnitude >> 13 & 1)) >> 13;
    /* The sum's last place is f16's smallest step, so the addition does the rounding. */
    const vi32 subnormal = (vi32)(vf32_abs(v) + 0.5f) - 0x3F000000;
    vi32 bits = vi32_select(magnitude < 113 << 23, subnormal, normal);
    bits = vi32_select(bits > 0x7C00, 0x7C00 | ((magnitude > 0x7F800000) & 0x200), bits);
    return vu16_from_u32((vu32)bits | ((vu32)v >> 16 & 0x8000));
}

/* ---- Rearranging */

/* Within each quad: lanes a0 b0 a1 b1, and a2 b2 a3 b3. */
INLINE vu32 vu32_zip_low(vu32 a, vu32 b) { return (vu32){a[0], b[0], a[1], b[1]}; }
INLINE vu32 vu32_zip_high(vu32 a, vu32 b) { return (vu32){a[2], b[2], a[3], b[3]}; }
/* Within each quad: lanes a0 a1 b0 b1, and a2 a3 b2 b3. */
INLINE vu32 vu32_join_low(vu32 a, vu32 b) { return (vu32){a[0], a[1], b[0], b[1]}; }
INLINE vu32 vu32_join_high(vu32 a, vu32 b) { return (vu32){a[2], a[3], b[2], b[3]}; }
/* Within each quad: a0 b0 to a3 b3, and a4 b4 to a7 b7. */
INLINE vi16 vi16_zip_low(vi16 a, vi16 b) {
    return (vi16){a[0], b[0], a[1], b[1], a[2], b[2], a[3], b[3]};
}
INLINE vi16 vi16_zip_high(vi16 a, vi16 b) {
    return (vi16){a[4], b[4], a[5], b[5], a[6], b[6], a[7], b[7]};
}
/* The even quads of a and then b, and the odd ones. */
INLINE vu32 vu32_even_quads(vu32 a, vu32 b) { return (void)b, a; }
INLINE vu32 vu32_odd_quads(vu32 a, vu32 b) { return (void)a, b; }
/* table[index], for indices below 16. */
INLINE vu8 vu8_lookup(const void *table, vu8 index) {
    for (int i = 0; i < VEC_BYTES; i++) index[i] = ((const uint8_t *)table)[index[i] & 15];
    return index;
}
/* Within each quad: v[index], for indices below 16. */
INLINE vu8 vu8_shuffle(vu8 v, vu8 index) { return vu8_lookup(&v, index); }

/* ---- Dot products, which sum the products within each 32-bit lane */

/* Unsigned codes below 128 times bytes within +-127. Without VEC_DOT_WIDE the lane is two 16-bit
 * sums, of its first two products and its last two, which wrap; vi32_dot_total adds them. */
INLINE vi32 vi32_dot_codes(vi32 partial, vu8 codes, vi8 x) {
    const vi16 even = ((vi16)((vu16)codes << 8) >> 8) * ((vi16)((vu16)x << 8) >> 8);
    const vi16 odd = ((vi16)codes >> 8) * ((vi16)x >> 8);
    return (vi32)((vu16)partial + (vu16)even + (vu16)odd);
}
INLINE vi32 vi32_dot_total(vi32 partial) {
    return ((vi32)((vu32)partial << 16) >> 16) + (partial >> 16);
}
/* Any signed bytes, plus VEC_DOT_BIAS, times bytes within +-127. */
INLINE vi32 vi32_dot_bytes(vi32 sum, vu8 biased, vi8 x) {
    return sum + vi32_dot_total(vi32_dot_codes((vi32){0}, biased, x));
}
INLINE vi32 vi32_dot_i16(vi32 sum, vi16 a, vi16 b) {
    const vi32 even = ((vi32)((vu32)a << 16) >> 16) * ((vi32)((vu32)b << 16) >> 16);
    return (vi32)((vu32)sum + (vu32)even + (vu32)(((vi32)a >> 16) * ((vi32)b >> 16)));
}
