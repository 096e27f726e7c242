/* Elementary functions on vectors. A NaN stays NaN. The coefficients are minimax fits. */
#pragma once

#include "simd/extra_rows.h"

#define LOG2_E 0x1.715476p0f

/* c[0] + c[1] x + c[2] x^2 + ... */
INLINE vf32 vf32_polynomial(vf32 x, const float *c, int terms) {
    vf32 sum = vf32_splat(c[terms - 1]);
    UNROLL
    for (int i = terms - 2; i >= 0; i--) sum = vf32_fma(sum, x, vf32_splat(c[i]));
    return sum;
}

/* 2^x for x <= 0, to 2e-7 of its value. It is exactly 1 at 0 and exactly 0 below -126, so never
 * subnormal. */
INLINE vf32 vf32_exp2_nonpositive(vf32 x) {
    static const float c[] = {
        1, 0x1.62e4bap-1f, 0x1.ebdb56p-3f, 0x1.c91ceap-5f, 0x1.277844p-7f, 0x1.e9753cp-10f};
    return vf32_times_power(vf32_polynomial(vf32_fraction(x), c, COUNT_OF(c)), x);
}

/* To 4e-7 of its value, however small. */
INLINE vf32 vf32_tanh(vf32 x) {
    static const float p[] = {1, 0x1.121a94p-3f, 0x1.ca9eaap-9f, 0x1.5aa31ap-16f, 0x1.cd19p-27f};
    static const float q[] = {1, 0x1.de6298p-2f, 0x1.a82f52p-6f, 0x1.5916eep-12f, 0x1.a302cp-21f};
    x = vf32_min(vf32_splat(9), vf32_max(vf32_splat(-9), x));
    return x * vf32_polynomial(x * x, p, COUNT_OF(p)) / vf32_polynomial(x * x, q, COUNT_OF(q));
}
