/* AVX-512 F, BW, DQ and VL, and the extensions that the compiler's flags add. portable.h states
 * what each primitive does. */
#pragma once

#define VEC_BYTES 64
#define VEC_REGISTERS 32
#define VEC_WIDENING_LOADS 1
#define VEC_POWERS 1
#define VEC_GATHERS_U16 1
#ifdef __AVX512VNNI__
#define VEC_DOT_WIDE 1
#define VEC_DOT_BIAS 128
#else
#define VEC_DOT_WIDE 0
#define VEC_DOT_BIAS 0
#endif
#ifdef __AVX512BF16__
#define VEC_DOT_BF16 1
#else
#define VEC_DOT_BF16 0
#endif

/* gcc 12 warns of the undefined vectors in its own intrinsics. */
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#include "simd/vectors.h"

#define RAW(v) ((__m512i)(v))
#define QUAD(v) _mm512_castsi512_si128(RAW(v))
#define HALF(v) _mm512_castsi512_si256(RAW(v))

INLINE uint64_t first_lanes(int64_t count) { return _bzhi_u64(~UINT64_C(0), count); }

INLINE vu8 vu8_load_part(const void *from, int64_t size) {
    return (vu8)_mm512_maskz_loadu_epi8(first_lanes(size), from);
}
INLINE void vu8_store_part(void *to, vu8 v, int64_t size) {
    _mm512_mask_storeu_epi8(to, first_lanes(size), RAW(v));
}
INLINE vf32 vf32_load_part(const void *from, int64_t count) {
    return _mm512_maskz_loadu_ps(first_lanes(count), from);
}
INLINE void vf32_store_part(void *to, vf32 v, int64_t count) {
    _mm512_mask_storeu_ps(to, first_lanes(count), v);
}
INLINE vu8 vu8_load_half(const void *from) {
    return (vu8)_mm512_castsi256_si512(_mm256_loadu_si256(from));
}
INLINE vu8 vu8_load_quad(const void *from) {
    return (vu8)_mm512_castsi128_si512(_mm_loadu_si128(from));
}
INLINE vu32 vu32_load_quads(const char *from, int64_t stride) {
    __m512i v = RAW(vu8_load_quad(from));
    v = _mm512_inserti32x4(v, _mm_loadu_si128((const void *)(from + stride)), 1);
    v = _mm512_inserti32x4(v, _mm_loadu_si128((const void *)(from + 2 * stride)), 2);
    return (vu32)_mm512_inserti32x4(v, _mm_loadu_si128((const void *)(from + 3 * stride)), 3);
}
INLINE void vu8_stream(void *to, vu8 v) { _mm512_stream_si512(to, RAW(v)); }
INLINE void vec_stream_fence(void) { _mm_sfence(); }

INLINE vf32 vf32_fma(vf32 a, vf32 b, vf32 c) { return _mm512_fmadd_ps(a, b, c); }
INLINE vf32 vf32_max(vf32 a, vf32 b) { return _mm512_max_ps(a, b); }
INLINE vf32 vf32_min(vf32 a, vf32 b) { return _mm512_min_ps(a, b); }
INLINE vi32 vi32_max(vi32 a, vi32 b) { return (vi32)_mm512_max_epi32(RAW(a), RAW(b)); }
INLINE vf32 vf32_if_less(vf32 a, vf32 b, vf32 yes, vf32 no) {
    return _mm512_mask_blend_ps(_mm512_cmp_ps_mask(a, b, _CMP_LT_OQ), no, yes);
}
INLINE vi32 vi32_round(vf32 v) { return (vi32)_mm512_cvtps_epi32(v); }

INLINE vf32 vf32_floor(vf32 x) { return _mm512_floor_ps(x); }
INLINE vf32 vf32_fraction(vf32 x) {
    return _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
}

INLINE vf32 vf32_times_power(vf32 p, vf32 x) {
    return _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(x, vf32_splat(-126), _CMP_NLT_UQ), p, x);
}

#define EXTREME(bits)                                                                              \
    (vu8)(kind == MAX_SIGNED   ? _mm512_max_epi##bits(RAW(a), RAW(b))                              \
          : kind == MIN_SIGNED ? _mm512_min_epi##bits(RAW(a), RAW(b))                              \
                               : _mm512_max_epu##bits(RAW(a), RAW(b)))
INLINE vu8 vec_extreme(extreme_kind kind, int size, vu8 a, vu8 b) {
    return size == 1 ? EXTREME(8) : size == 2 ? EXTREME(16) : size == 4 ? EXTREME(32) : EXTREME(64);
}
#undef EXTREME

INLINE bool vi32_is_zero(vi32 v) { return !_mm512_test_epi32_mask(RAW(v), RAW(v)); }
INLINE uint64_t vu8_top_bits(vu8 v) { return _mm512_movepi8_mask(RAW(v)); }

INLINE vi32 vi32_from_u8(vu8 v) { return (vi32)_mm512_cvtepu8_epi32(QUAD(v)); }
INLINE vi32 vi32_from_i8(vi8 v) { return (vi32)_mm512_cvtepi8_epi32(QUAD(v)); }
INLINE vi16 vi16_from_i8(vi8 v) { return (vi16)_mm512_cvtepi8_epi16(HALF(v)); }
INLINE vu32 vu32_from_u16(vu16 v) { return (vu32)_mm512_cvtepu16_epi32(HALF(v)); }
INLINE vu16 vu16_from_u32(vu32 v) {
    return (vu16)_mm512_castsi256_si512(_mm512_cvtepi32_epi16(RAW(v)));
}
INLINE vu8 vu8_from_u32(vu32 v) {
    return (vu8)_mm512_castsi128_si512(_mm512_cvtepi32_epi8(RAW(v)));
}
INLINE vi8 vi8_from_i32(const vi32 v[4]) {
    const __m512i quads = _mm512_packs_epi16(_mm512_packs_epi32(RAW(v[0]), RAW(v[1])),
                                             _mm512_packs_epi32(RAW(v[2]), RAW(v[3])));
    const vi32 order = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
    return (vi8)_mm512_permutexvar_epi32(RAW(order), quads);
}
INLINE vf32 vf32_from_f16(vu16 halves) { return _mm512_cvtph_ps(HALF(halves)); }
INLINE vf32 vf32_load_f16(const void *from) { return _mm512_cvtph_ps(_mm256_loadu_si256(from)); }
INLINE vu32 vu32_load_u16(const void *from) {
    return (vu32)_mm512_cvtepu16_epi32(_mm256_loadu_si256(from));
}
INLINE vu16 vf32_to_f16(vf32 v) {
    return (vu16)_mm512_castsi256_si512(_mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

INLINE vu32 vu32_zip_low(vu32 a, vu32 b) { return (vu32)_mm512_unpacklo_epi32(RAW(a), RAW(b)); }
INLINE vu32 vu32_zip_high(vu32 a, vu32 b) { return (vu32)_mm512_unpackhi_epi32(RAW(a), RAW(b)); }
INLINE vu32 vu32_join_low(vu32 a, vu32 b) { return (vu32)_mm512_unpacklo_epi64(RAW(a), RAW(b)); }
INLINE vu32 vu32_join_high(vu32 a, vu32 b) { return (vu32)_mm512_unpackhi_epi64(RAW(a), RAW(b)); }
INLINE vi16 vi16_zip_low(vi16 a, vi16 b) { return (vi16)_mm512_unpacklo_epi16(RAW(a), RAW(b)); }
INLINE vi16 vi16_zip_high(vi16 a, vi16 b) { return (vi16)_mm512_unpackhi_epi16(RAW(a), RAW(b)); }
INLINE vu32 vu32_even_quads(vu32 a, vu32 b) {
    return (vu32)_mm512_shuffle_i32x4(RAW(a), RAW(b), 0x88);
}
INLINE vu32 vu32_odd_quads(vu32 a, vu32 b) {
    return (vu32)_mm512_shuffle_i32x4(RAW(a), RAW(b), 0xDD);
}
INLINE vu8 vu8_lookup(const void *table, vu8 index) {
    return (vu8)_mm512_shuffle_epi8(_mm512_broadcast_i32x4(_mm_loadu_si128(table)), RAW(index));
}
INLINE vu8 vu8_shuffle(vu8 v, vu8 index) { return (vu8)_mm512_shuffle_epi8(RAW(v), RAW(index)); }

/* Looks in each 64 entries, and chooses among the results a bit of the index at a time. */
INLINE vu16 vu16_gather(const uint16_t *table, int size, vu16 index) {
    __m512i waiting[6] = {0};
    UNROLL
    for (int part = 0; part < size / 64; part++, table += 64) {
        __m512i found =
            _mm512_permutex2var_epi16(RAW(vu8_load(table)), RAW(index), RAW(vu8_load(table + 32)));
        const int merges = __builtin_ctz(~part);
        UNROLL
        for (int bit = 0; bit < 5; bit++) {
            const __mmask32 later = _mm512_movepi16_mask(RAW(index << (9 - bit)));
            if (bit < merges) found = _mm512_mask_blend_epi16(later, waiting[bit], found);
        }
        waiting[merges] = found;
    }
    return (vu16)waiting[__builtin_ctz(size / 64)];
}

/* Given the intrinsics, gcc copies and spills the sums of a register tile. */
#define ACCUMULATE(instruction, sum, a, b)                                                         \
    ({                                                                                             \
        __asm__(#instruction " %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));                          \
        sum;                                                                                       \
    })

#ifdef __AVX512VNNI__
INLINE vi32 vi32_dot_i16(vi32 sum, vi16 a, vi16 b) { return ACCUMULATE(vpdpwssd, sum, a, b); }
INLINE vi32 vi32_dot_codes(vi32 partial, vu8 codes, vi8 x) {
    return ACCUMULATE(vpdpbusd, partial, codes, x);
}
INLINE vi32 vi32_dot_total(vi32 partial) { return partial; }
INLINE vi32 vi32_dot_bytes(vi32 sum, vu8 biased, vi8 x) { return vi32_dot_codes(sum, biased, x); }
#else
INLINE vi32 vi32_dot_i16(vi32 sum, vi16 a, vi16 b) {
    return (vi32)_mm512_add_epi32(RAW(sum), _mm512_madd_epi16(RAW(a), RAW(b)));
}
INLINE vi32 vi32_dot_codes(vi32 partial, vu8 codes, vi8 x) {
    return (vi32)_mm512_add_epi16(RAW(partial), _mm512_maddubs_epi16(RAW(codes), RAW(x)));
}
INLINE vi32 vi32_dot_total(vi32 partial) {
    return (vi32)_mm512_madd_epi16(RAW(partial), _mm512_set1_epi16(1));
}
/* The multiply wants one side unsigned, so the sign moves to the other. */
INLINE vi32 vi32_dot_bytes(vi32 sum, vu8 biased, vi8 x) {
    const __m512i signed_x =
        _mm512_mask_sub_epi8(RAW(x), vu8_top_bits(biased), _mm512_setzero_si512(), RAW(x));
    return sum + vi32_dot_total((vi32)_mm512_maddubs_epi16(_mm512_abs_epi8(RAW(biased)), signed_x));
}
#endif

#if VEC_DOT_BF16
INLINE vf32 vf32_dot_bf16(vf32 sum, vu16 a, vu16 b) { return ACCUMULATE(vdpbf16ps, sum, a, b); }
#endif

#undef ACCUMULATE
#undef RAW
#undef QUAD
#undef HALF
