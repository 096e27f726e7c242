/* Primitives of the elementary functions and the kernels on rows. */
#pragma once

#include "simd/simd.h"

/* vf32_fraction(x) is x - floor(x), and vf32_times_power(p, x) is p * 2^floor(x), for x <= 0 and
 * p in [1, 2]. Below -126 the first is any finite number and the second is 0. */
#if VEC_BYTES == 64

INLINE vf32 vf32_fraction(vf32 x) {
    return _mm512_reduce_ps(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
}
INLINE vf32 vf32_times_power(vf32 p, vf32 x) {
    return _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(x, vf32_splat(-126), _CMP_NLT_UQ), p, x);
}

#else

INLINE vf32 vf32_floor(vf32 x) {
#if VEC_BYTES == 32
    return _mm256_floor_ps(x);
#else
    const vf32 nearest = (x + 0x1.8p23f) - 0x1.8p23f;
    return vf32_if_less(x, nearest, nearest - 1, nearest);
#endif
}
INLINE vf32 vf32_fraction(vf32 x) {
    x = vf32_max(vf32_splat(-127), x);
    return x - vf32_floor(x);
}
INLINE vf32 vf32_times_power(vf32 p, vf32 x) {
    const vf32 biased = vf32_floor(vf32_max(vf32_splat(-127), x)) + (0x1p23f + 127);
    return p * (vf32)((vu32)biased << 23);
}

#endif

/* Whether every bit is clear. */
INLINE bool vi32_is_zero(vi32 v) {
#if VEC_BYTES == 64
    return !_mm512_test_epi32_mask((__m512i)v, (__m512i)v);
#elif VEC_BYTES == 32
    return _mm256_testz_si256((__m256i)v, (__m256i)v);
#else
    return !(((vu64)v)[0] | ((vu64)v)[1]);
#endif
}
