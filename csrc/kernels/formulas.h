/* The longer formulas of the rows in map.h. A NaN stays NaN, and an infinity gives the limit. */
#pragma once

#include "simd/doubles.h"
#include "simd/math.h"

#define ZERO ((vf32){0})
#define QUICK_GELU_RATE 1.702f

INLINE vf32 at_least(float low, vf32 x) { return vf32_max(vf32_splat(low), x); }
INLINE vf32 at_most(float high, vf32 x) { return vf32_min(vf32_splat(high), x); }
INLINE vf32 within(float limit, vf32 x) { return vf32_clamp(x, -limit, limit); }

INLINE vf32 sign(vf32 x) {
    return vf32_if_less(ZERO, x, ZERO + 1, vf32_if_less(x, ZERO, ZERO - 1, vf32_abs(x)));
}

INLINE vf32 saturating_tanh(vf32 x) {
    return vf32_if_less(ZERO + 9, vf32_abs(x), vf32_signed_as(ZERO + 1, x),
                        within(1, vf32_tanh(x)));
}

INLINE vf32 swish(vf32 x, float rate) { return vf32_faded(x, vf32_sigmoid(x * rate)); }

/* (1 + tanh(u)) / 2 is sigmoid(2u), which keeps its precision far below zero. */
INLINE vf32 gelu(vf32 x) {
    const float slope = (float)(M_2_SQRTPI * M_SQRT2);
    const vf32 rate = vf32_fma(x * x, vf32_splat(0.044715f * slope), vf32_splat(slope));
    return vf32_faded(x, vf32_sigmoid(x * rate));
}

INLINE vf32 gelu_erf(vf32 x) { return vf32_faded(x, vf32_normal_cdf(x)); }

INLINE vf32 hard_sigmoid(vf32 x) { return vf32_clamp((x + 3) * (1 / 6.0f), 0, 1); }

/* slope * x, where a slope of 0 outweighs an infinity. */
INLINE vf32 sloped(vf32 x, float slope) { return slope == 0 ? ZERO : x * slope; }

INLINE vf32 leaky_relu(vf32 x, float slope) { return vf32_if_less(x, ZERO, sloped(x, slope), x); }

INLINE vf32 xielu(vf32 x, float alpha_n, float alpha_p, float beta, float eps) {
    const vf32 below = vf32_expm1(at_most(eps, x)) * alpha_n + sloped(x, beta - alpha_n);
    return vf32_if_less(ZERO, x, x * (sloped(x, alpha_p) + beta), below);
}

/* Adding a half itself would round the float just below a half up to 1. */
INLINE vf32 round_half_away(vf32 x) {
    return vf32_trunc(x + vf32_signed_as(vf32_splat(0x1.fffffep-2f), x));
}

/* x less `quarters` of a turn. The first part of pi / 2 has 33 bits, so its product is exact. */
INLINE vf64 less_quarters(vf64 x, vf64 quarters) {
    return x - quarters * 0x1.921fb544p0 - quarters * 0x1.0b4611a626331p-34;
}

static NOINLINE vf32 sine_of_any_size(vf32 x, int quarters_ahead) {
    for (int i = 0; i < LANES; i++) x[i] = quarters_ahead ? cosf(x[i]) : sinf(x[i]);
    return x;
}

/* The sine of x, or of x a quarter of a turn ahead, which is its cosine. */
INLINE vf32 sine(vf32 x, int quarters_ahead) {
    if (vi32_any(vf32_abs(x) > 0x1p19f)) return sine_of_any_size(x, quarters_ahead);
    const vf32 counted = vf32_fma(x, vf32_splat((float)M_2_PI), vf32_splat(0x1.8p23f));
    const vwide angle = vwide_from_f32(x), quarters = vwide_from_f32(counted - 0x1.8p23f);
    const vf32 rest = vwide_to_f32(
        (vwide){less_quarters(angle.low, quarters.low), less_quarters(angle.high, quarters.high)});
    const vu32 quadrant = (vu32)counted + quarters_ahead;
    const vf32 y =
        vf32_select((quadrant & 1) == 0, vf32_sine_series(rest, 5), vf32_cosine_series(rest, 5));
    return (vf32)((vu32)y ^ quadrant >> 1 << 31);
}
