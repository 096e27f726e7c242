/* Elementary functions on vectors. A NaN stays NaN. */
#pragma once

#include <float.h>

#include "simd/simd.h"

#define LOG2_E 0x1.715476p0f

/* vf32_fraction(x) is x - floor(x), and vf32_times_power(p, x) is p * 2^floor(x), for x < 128 and
 * p near 1. Below -126 the first is any finite number and the second is 0. */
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

/* ln 2 in two parts. The first is short enough for its product with an exponent to be exact. */
#define LN_2_HIGH 0x1.62e4p-1f
#define LN_2_LOW 0x1.7f7d1cp-20f

/* e^x is 2^power * (1 + excess), for x from -100 to 100. */
typedef struct {
    vf32 power, excess;
} exp_parts;

INLINE exp_parts vf32_exp_parts(vf32 x) {
    static const float c[] = {0x1.fffffep-2f, 0x1.5554bp-3f, 0x1.555674p-5f, 0x1.12279ep-7f,
                              0x1.6bec02p-10f};
    const vf32 power = vf32_fma(x, vf32_splat(LOG2_E), vf32_splat(0x1.8p23f)) - 0x1.8p23f;
    vf32 rest = vf32_fma(power, vf32_splat(-LN_2_HIGH), x);
    rest = vf32_fma(power, vf32_splat(-LN_2_LOW), rest);
    return (exp_parts){power, vf32_fma(rest * rest, vf32_polynomial(rest, c, COUNT_OF(c)), rest)};
}

INLINE vf32 vf32_clamp(vf32 x, float low, float high) {
    return vf32_min(vf32_splat(high), vf32_max(vf32_splat(low), x));
}

/* The exponentials, logarithms and their kin below are good to 3e-7 of their value, but may give 0
 * for a subnormal. */
INLINE vf32 vf32_exp_nonpositive(vf32 x) {
    const exp_parts e = vf32_exp_parts(vf32_max(vf32_splat(-100), x));
    return vf32_times_power(1 + e.excess, e.power);
}

/* e^x - less, where `less` is 0 or 1. */
INLINE vf32 vf32_exp_less(vf32 x, float less) {
    const exp_parts e = vf32_exp_parts(vf32_clamp(x, -100, 100));
    const vf32 one = vf32_splat(1), scale = vf32_times_power(one, vf32_min(e.power, one * 127));
    /* 2^128 is no float, though some of its multiples are. */
    return vf32_fma(scale, e.excess, scale - less) * vf32_max(e.power - 126, one);
}

INLINE vf32 vf32_exp(vf32 x) { return vf32_exp_less(x, 0); }
INLINE vf32 vf32_expm1(vf32 x) { return vf32_exp_less(x, 1); }

INLINE vf32 vf32_sigmoid(vf32 x) {
    const vf32 small = vf32_exp_nonpositive(-vf32_abs(x));
    return vf32_if_less(x, (vf32){0}, small, vf32_splat(1)) / (1 + small);
}

/* x times a factor that vanishes as x falls, so that -infinity gives 0. */
INLINE vf32 vf32_faded(vf32 x, vf32 factor) { return vf32_max(vf32_splat(-FLT_MAX), x) * factor; }

INLINE vf32 vf32_silu(vf32 x) { return vf32_faded(x, vf32_sigmoid(x)); }

/* ln(1 + x) as 2 atanh(x / (2 + x)). Five terms serve x from -0.3 to 0.42, and seven up to 1. */
INLINE vf32 vf32_log1p_series(vf32 x, int terms) {
    static const float c[] = {1, 1 / 3.0, 1 / 5.0, 1 / 7.0, 1 / 9.0, 1 / 11.0, 1 / 13.0};
    const vf32 twice = x / vf32_fma(x, vf32_splat(0.5f), vf32_splat(1));
    /* The addend is too small to matter, but keeps the square from being subnormal, which is slow.
     */
    const vf32 square = vf32_fma(twice, twice, vf32_splat(0x1p-60f)) * 0.25f;
    return twice * vf32_polynomial(square, c, terms);
}

INLINE vf32 vf32_log(vf32 x) {
    enum { ROOT_HALF = 0x3F3504F3 };
    const vf32 least = vf32_splat(FLT_MIN), zero = {0};
    const vu32 bits = (vu32)vf32_if_less(x, least, x * 0x1p23f, x) - ROOT_HALF;
    const vf32 power = vf32_from_i32((vi32)bits >> 23) - vf32_if_less(x, least, zero + 23, zero);
    const vf32 rest = vf32_log1p_series((vf32)((bits & 0x7FFFFF) + ROOT_HALF) - 1, 5);
    vf32 y = vf32_fma(power, vf32_splat(LN_2_HIGH), vf32_fma(power, vf32_splat(LN_2_LOW), rest));
    y = vf32_if_less(zero, x, y, vf32_if_less(x, zero, zero + NAN, zero - INFINITY));
    return vf32_if_less(x, zero + INFINITY, y, x);
}

/* ln(1 + e^x) */
INLINE vf32 vf32_softplus(vf32 x) {
    return vf32_max((vf32){0}, x) + vf32_log1p_series(vf32_exp_nonpositive(-vf32_abs(x)), 7);
}

/* The standard normal distribution function: its density times a minimax fit of their ratio. */
INLINE vf32 vf32_normal_cdf(vf32 x) {
    static const float c[] = {0x1.98caacp-4f, 0x1.932e48p-4f,  0x1.ab4d4ap-4f,
                              0x1.f7f542p-6f, 0x1.a75068p-3f,  -0x1.b3b512p-3f,
                              0x1.35536p-2f,  -0x1.3ebe44p-3f, 0x1.aed318p-6f};
    const vf32 t = 4 / (4 + vf32_abs(x));
    const vf32 tail = t * vf32_polynomial(t, c, COUNT_OF(c)) * vf32_exp_nonpositive(x * x * -0.5f);
    return vf32_if_less(x, (vf32){0}, tail, 1 - tail);
}

/* Compilers make one instruction of this. */
INLINE vf32 vf32_sqrt(vf32 x) {
    float lanes[LANES];
    vf32_store(lanes, x);
    for (int i = 0; i < LANES; i++) lanes[i] = sqrtf(lanes[i]);
    return vf32_load(lanes);
}

/* `size`, which is not negative, with the sign of x. */
INLINE vf32 vf32_signed_as(vf32 size, vf32 x) { return (vf32)((vi32)size | ((vi32)x & INT32_MIN)); }

INLINE vf32 vf32_trunc(vf32 x) { return vf32_signed_as(vf32_floor(vf32_abs(x)), x); }

/* Taylor's series. Seven terms serve a quarter of a turn either way, and five an eighth. */
INLINE vf32 vf32_sine_series(vf32 x, int terms) {
    static const float c[] = {
        1, -1 / 6.0, 1 / 120.0, -1 / 5040.0, 1 / 362880.0, -1 / 39916800.0, 1 / 6227020800.0};
    return x * vf32_polynomial(x * x, c, terms);
}

INLINE vf32 vf32_cosine_series(vf32 x, int terms) {
    static const float c[] = {1,           -1 / 2.0,       1 / 24.0,       -1 / 720.0,
                              1 / 40320.0, -1 / 3628800.0, 1 / 479001600.0};
    return vf32_polynomial(x * x, c, terms);
}

/* Of an angle of up to half a turn either way. */
INLINE void vf32_sin_cos(vf32 turns, vf32 *sine, vf32 *cosine) {
    const vf32 size = vf32_abs(turns), x = vf32_min(0.5f - size, size) * (float)(2 * M_PI);
    const vf32 above = vf32_sine_series(x, 7), ahead = vf32_cosine_series(x, 7);
    *sine = (vf32)((vi32)above ^ ((vi32)turns & INT32_MIN));
    *cosine = vf32_if_less(vf32_splat(0.25f), size, -ahead, ahead);
}
