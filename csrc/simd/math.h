/* Elementary functions on vectors. A NaN stays NaN. */
#pragma once

#include "simd/simd.h"

#define LOG2_E 0x1.715476p0f

/* vf32_fraction(x) is x - floor(x), and vf32_times_power(p, x) is p * 2^floor(x), for x <= 0 and
 * p in [1, 2]. Below -126 the first is any finite number and the second is 0. */
#if !VEC_POWERS
INLINE vf32 vf32_fraction(vf32 x) {
    x = vf32_max(vf32_splat(-127), x);
    return x - vf32_floor(x);
}

INLINE vf32 vf32_times_power(vf32 p, vf32 x) {
    const vf32 biased = vf32_floor(vf32_max(vf32_splat(-127), x)) + (0x1p23f + 127);
    return p * (vf32)((vu32)biased << 23);
}
#endif

/* c[0] + c[1] x + c[2] x^2 + ... */
INLINE vf32 vf32_polynomial(vf32 x, const float *c, int terms) {
    vf32 sum = vf32_splat(c[terms - 1]);
    UNROLL
    for (int i = terms - 2; i >= 0; i--) sum = vf32_fma(sum, x, vf32_splat(c[i]));
    return sum;
}

/* 2^x for x <= 0, by a minimax fit, to 2e-7 of its value. It is exactly 1 at 0 and exactly 0 below
 * -126, so never subnormal. */
INLINE vf32 vf32_exp2_nonpositive(vf32 x) {
    static const float c[] = {
        1, 0x1.62e4bap-1f, 0x1.ebdb56p-3f, 0x1.c91ceap-5f, 0x1.277844p-7f, 0x1.e9753cp-10f};
    return vf32_times_power(vf32_polynomial(vf32_fraction(x), c, COUNT_OF(c)), x);
}

/* A minimax fit, to 4e-7 of its value, however small. */
INLINE vf32 vf32_tanh(vf32 x) {
    static const float p[] = {1, 0x1.121a94p-3f, 0x1.ca9eaap-9f, 0x1.5aa31ap-16f, 0x1.cd19p-27f};
    static const float q[] = {1, 0x1.de6298p-2f, 0x1.a82f52p-6f, 0x1.5916eep-12f, 0x1.a302cp-21f};
    x = vf32_min(vf32_splat(9), vf32_max(vf32_splat(-9), x));
    return x * vf32_polynomial(x * x, p, COUNT_OF(p)) / vf32_polynomial(x * x, q, COUNT_OF(q));
}

INLINE vf32 vf32_sigmoid(vf32 x) {
    const vf32 small = vf32_exp2_nonpositive(vf32_abs(x) * -LOG2_E);
    return vf32_if_less(x, (vf32){0}, small, vf32_splat(1)) / (1 + small);
}

/* Of an angle of up to half a turn either way, by Taylor's series over a quarter. */
INLINE void vf32_sin_cos(vf32 turns, vf32 *sine, vf32 *cosine) {
    static const float s[] = {
        1, -1 / 6.0, 1 / 120.0, -1 / 5040.0, 1 / 362880.0, -1 / 39916800.0, 1 / 6227020800.0};
    static const float c[] = {1,           -1 / 2.0,       1 / 24.0,       -1 / 720.0,
                              1 / 40320.0, -1 / 3628800.0, 1 / 479001600.0};
    const vf32 size = vf32_abs(turns), x = vf32_min(0.5f - size, size) * (float)(2 * M_PI);
    const vf32 above = x * vf32_polynomial(x * x, s, COUNT_OF(s));
    const vf32 ahead = vf32_polynomial(x * x, c, COUNT_OF(c));
    *sine = (vf32)((vi32)above ^ ((vi32)turns & INT32_MIN));
    *cosine = vf32_if_less(vf32_splat(0.25f), size, -ahead, ahead);
}
