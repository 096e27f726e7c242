/* Elementary functions on vectors. */
#pragma once

#include "simd/simd.h"

/* 2^x for x <= 0, to 2e-7 of its value. It is exactly 1 at 0 and exactly 0 below -125, so never
 * subnormal. A NaN stays NaN. */
INLINE vf32 vf32_exp2_nonpositive(vf32 x) {
    const vf32 shifted = x + 0x1.8p23f, f = x - (shifted - 0x1.8p23f);
    vf32 p = vf32_fma(f, vf32_splat(0x1.5bba14p-10f), vf32_splat(0x1.3cea88p-7f));
    p = vf32_fma(f, p, vf32_splat(0x1.c6b752p-5f));
    p = vf32_fma(f, p, vf32_splat(0x1.ebf9bcp-3f));
    p = vf32_fma(f, p, vf32_splat(0x1.62e42ap-1f));
    p = vf32_fma(f, p, vf32_splat(1));
    const vf32 power = (vf32)(((vu32)shifted + 127) << 23);
    return vf32_if_less(x, vf32_splat(-125), (vf32){0}, p * power);
}
