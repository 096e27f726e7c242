/* AVX2 with FMA and F16C, and AVX-VNNI where the compiler's flags add it. portable.h states what
 * each primitive does. */
#pragma once

#define VEC_BYTES 32
#define VEC_REGISTERS 16
#define VEC_DOT_BF16 0
#define VEC_WIDENING_LOADS 1
#define VEC_POWERS 0
#define VEC_GATHERS_U16 0
#ifdef __AVXVNNI__
#define VEC_DOT_WIDE 1
#define VEC_DOT_BIAS 128
#else
#define VEC_DOT_WIDE 0
#define VEC_DOT_BIAS 0
#endif

#include <immintrin.h>

#include "simd/vectors.h"

#define RAW(v) ((__m256i)(v))
#define LOW(v) _mm256_castsi256_si128(RAW(v))
#define HIGH(v) _mm256_extracti128_si256(RAW(v), 1)

INLINE __m256i first_lanes(int64_t count) { return RAW(vi32_iota() < (int32_t)count); }

INLINE vf32 vf32_load_part(const void *from, int64_t count) {
    return _mm256_maskload_ps(from, first_lanes(count));
}

INLINE vu8 vu8_load_part(const void *from, int64_t size) {
    const uint8_t *rest = (const uint8_t *)from + (size & ~3);
    int32_t last = size & 1 ? rest[size & 2] << 8 * (size & 2) : 0;
    if (size & 2) last |= rest[0] | rest[1] << 8;
    const vi32 whole = (vi32)vf32_load_part(from, size >> 2);
    return (vu8)(whole | ((vi32_iota() == (int32_t)(size >> 2)) & last));
}

/* Masked stores are microcoded on AMD, so this halves its way down instead. */
INLINE void vu8_store_part(void *to, vu8 v, int64_t size) {
    if (size == VEC_BYTES) return vu8_store(to, v);
    char *at = to;
    __m128i quad = LOW(v);
    if (size & 16) _mm_storeu_si128((__m128i *)at, quad), quad = HIGH(v), at += 16;
    if (size & 8) _mm_storeu_si64(at, quad), quad = _mm_srli_si128(quad, 8), at += 8;
    store_under_eight(at, _mm_cvtsi128_si64(quad), size);
}

INLINE void vf32_store_part(void *to, vf32 v, int64_t count) {
    vu8_store_part(to, (vu8)v, 4 * count);
}
INLINE vu8 vu8_load_quad(const void *from) {
    return (vu8)_mm256_castsi128_si256(_mm_loadu_si128(from));
}
INLINE vu8 vu8_load_half(const void *from) { return vu8_load_quad(from); }
INLINE vu32 vu32_load_quads(const char *from, int64_t stride) {
    return (vu32)_mm256_inserti128_si256(RAW(vu8_load_quad(from)),
                                         LOW(vu8_load_quad(from + stride)), 1);
}
/* A broadcast and a blend, which unlike an insertion need no shuffle unit. */
INLINE vu32 vu32_load_lane(vu32 v, const uint32_t *from, int lane) {
    __m256i loaded = _mm256_set1_epi32(*from);
    __asm__("" : "+x"(loaded));
#define BLEND(i) lane == i ? (vu32)_mm256_blend_epi32(RAW(v), loaded, 1 << i):
    return BLEND(0) BLEND(1) BLEND(2) BLEND(3) BLEND(4) BLEND(5) BLEND(6) BLEND(7) v;
#undef BLEND
}
INLINE void vu8_stream(void *to, vu8 v) { _mm256_stream_si256(to, RAW(v)); }
INLINE void vec_stream_fence(void) { _mm_sfence(); }

INLINE vf32 vf32_fma(vf32 a, vf32 b, vf32 c) { return _mm256_fmadd_ps(a, b, c); }
INLINE vf32 vf32_max(vf32 a, vf32 b) { return _mm256_max_ps(a, b); }
INLINE vf32 vf32_min(vf32 a, vf32 b) { return _mm256_min_ps(a, b); }
INLINE vi32 vi32_max(vi32 a, vi32 b) { return (vi32)_mm256_max_epi32(RAW(a), RAW(b)); }
INLINE vf32 vf32_if_less(vf32 a, vf32 b, vf32 yes, vf32 no) { return vf32_select(a < b, yes, no); }
INLINE vi32 vi32_round(vf32 v) { return (vi32)_mm256_cvtps_epi32(v); }
INLINE vf32 vf32_floor(vf32 x) { return _mm256_floor_ps(x); }

#define EXTREME(bits)                                                                              \
    (vu8)(kind == MAX_SIGNED   ? _mm256_max_epi##bits(RAW(a), RAW(b))                              \
          : kind == MIN_SIGNED ? _mm256_min_epi##bits(RAW(a), RAW(b))                              \
                               : _mm256_max_epu##bits(RAW(a), RAW(b)))
INLINE vu8 vec_extreme(extreme_kind kind, int size, vu8 a, vu8 b) {
    if (size == 8) return vec_extreme_by_comparing(kind, size, a, b);
    return size == 1 ? EXTREME(8) : size == 2 ? EXTREME(16) : EXTREME(32);
}
#undef EXTREME

INLINE bool vi32_is_zero(vi32 v) { return _mm256_testz_si256(RAW(v), RAW(v)); }
INLINE uint64_t vu8_top_bits(vu8 v) { return (uint32_t)_mm256_movemask_epi8(RAW(v)); }

INLINE vi32 vi32_from_u8(vu8 v) { return (vi32)_mm256_cvtepu8_epi32(LOW(v)); }
INLINE vi32 vi32_from_i8(vi8 v) { return (vi32)_mm256_cvtepi8_epi32(LOW(v)); }
INLINE vi16 vi16_from_i8(vi8 v) { return (vi16)_mm256_cvtepi8_epi16(LOW(v)); }
INLINE vu32 vu32_from_u16(vu16 v) { return (vu32)_mm256_cvtepu16_epi32(LOW(v)); }
INLINE vu16 vu16_from_u32(vu32 v) {
    const vu64 low_halves = {0x0D0C090805040100, 0, 0x0D0C090805040100, 0};
    const __m256i quads = _mm256_shuffle_epi8(RAW(v), RAW(low_halves));
    return (vu16)_mm256_castsi128_si256(_mm_unpacklo_epi64(LOW(quads), HIGH(quads)));
}
INLINE vu8 vu8_from_u32(vu32 v) {
    const __m256i quads = _mm256_shuffle_epi8(RAW(v), RAW(vi32_splat(0x0C080400)));
    return (vu8)_mm256_castsi128_si256(_mm_unpacklo_epi32(LOW(quads), HIGH(quads)));
}
INLINE vi8 vi8_from_i32(const vi32 v[4]) {
    const __m256i quads = _mm256_packs_epi16(_mm256_packs_epi32(RAW(v[0]), RAW(v[1])),
                                             _mm256_packs_epi32(RAW(v[2]), RAW(v[3])));
    return (vi8)_mm256_permutevar8x32_epi32(quads, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
}
INLINE vf32 vf32_from_f16(vu16 halves) { return _mm256_cvtph_ps(LOW(halves)); }
INLINE vf32 vf32_load_f16(const void *from) { return _mm256_cvtph_ps(_mm_loadu_si128(from)); }
INLINE vu32 vu32_load_u16(const void *from) {
    return (vu32)_mm256_cvtepu16_epi32(_mm_loadu_si128(from));
}
INLINE vu16 vf32_to_f16(vf32 v) {
    return (vu16)_mm256_castsi128_si256(_mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}

INLINE vu32 vu32_zip_low(vu32 a, vu32 b) { return (vu32)_mm256_unpacklo_epi32(RAW(a), RAW(b)); }
INLINE vu32 vu32_zip_high(vu32 a, vu32 b) { return (vu32)_mm256_unpackhi_epi32(RAW(a), RAW(b)); }
INLINE vu32 vu32_join_low(vu32 a, vu32 b) { return (vu32)_mm256_unpacklo_epi64(RAW(a), RAW(b)); }
INLINE vu32 vu32_join_high(vu32 a, vu32 b) { return (vu32)_mm256_unpackhi_epi64(RAW(a), RAW(b)); }
INLINE vi16 vi16_zip_low(vi16 a, vi16 b) { return (vi16)_mm256_unpacklo_epi16(RAW(a), RAW(b)); }
INLINE vi16 vi16_zip_high(vi16 a, vi16 b) { return (vi16)_mm256_unpackhi_epi16(RAW(a), RAW(b)); }
INLINE vu32 vu32_even_quads(vu32 a, vu32 b) {
    return (vu32)_mm256_inserti128_si256(RAW(a), LOW(b), 1);
}
INLINE vu32 vu32_odd_quads(vu32 a, vu32 b) {
    return (vu32)_mm256_permute2x128_si256(RAW(a), RAW(b), 0x31);
}
INLINE vu8 vu8_lookup(const void *table, vu8 index) {
    return (vu8)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128(table)),
                                    RAW(index));
}
INLINE vu8 vu8_shuffle(vu8 v, vu8 index) { return (vu8)_mm256_shuffle_epi8(RAW(v), RAW(index)); }

#if VEC_DOT_WIDE
/* Given the intrinsics, gcc copies and spills the sums of a register tile. Without {vex}, the
 * assembler would choose AVX-512's encoding. A test brings its own, for a CPU that lacks both. */
#ifndef ACCUMULATE
#define ACCUMULATE(instruction, sum, a, b)                                                         \
    ({                                                                                             \
        __asm__("%{vex%} " #instruction " %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));               \
        sum;                                                                                       \
    })
#endif
INLINE vi32 vi32_dot_i16(vi32 sum, vi16 a, vi16 b) { return ACCUMULATE(vpdpwssd, sum, a, b); }
INLINE vi32 vi32_dot_codes(vi32 partial, vu8 codes, vi8 x) {
    return ACCUMULATE(vpdpbusd, partial, codes, x);
}
INLINE vi32 vi32_dot_total(vi32 partial) { return partial; }
INLINE vi32 vi32_dot_bytes(vi32 sum, vu8 biased, vi8 x) { return vi32_dot_codes(sum, biased, x); }
#undef ACCUMULATE
#else
/* Given the addition, gcc copies and spills the sums of a register tile. */
INLINE vi32 vi32_dot_i16(vi32 sum, vi16 a, vi16 b) {
    __asm__("vpaddd %1, %0, %0" : "+x"(sum) : "x"(_mm256_madd_epi16(RAW(a), RAW(b))));
    return sum;
}
INLINE vi32 vi32_dot_codes(vi32 partial, vu8 codes, vi8 x) {
    return (vi32)_mm256_add_epi16(RAW(partial), _mm256_maddubs_epi16(RAW(codes), RAW(x)));
}
/* Both multiplications go first, which lets Zen 3 keep additions off the multipliers' pipes. */
#define VEC_DOT_PAIRS
INLINE void vi32_dot_codes_pair(vi32 partials[2], const vu8 codes[2], vi8 x) {
    vi32 product;
    __asm__ volatile("vpmaddubsw %3, %4, %2\n\tvpmaddubsw %3, %5, %3\n\t"
                     "vpaddw %2, %0, %0\n\tvpaddw %3, %1, %1"
                     : "+x"(partials[0]), "+x"(partials[1]), "=&x"(product), "+&x"(x)
                     : "x"(codes[0]), "x"(codes[1]));
}
INLINE vi32 vi32_dot_total(vi32 partial) {
    return (vi32)_mm256_madd_epi16(RAW(partial), _mm256_set1_epi16(1));
}
/* The multiply wants one side unsigned, so the sign moves to the other. */
INLINE vi32 vi32_dot_bytes(vi32 sum, vu8 biased, vi8 x) {
    const __m256i signed_x = _mm256_sign_epi8(RAW(x), RAW(biased));
    return sum + vi32_dot_total((vi32)_mm256_maddubs_epi16(_mm256_abs_epi8(RAW(biased)), signed_x));
}
#endif

#undef RAW
#undef LOW
#undef HIGH
