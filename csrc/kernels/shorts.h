/* What the products in 16-bit integers share. A word is two of them. */
#pragma once

#include "simd/simd.h"

#define SHORT_BIAS 0x1.8p23f

/* The low half of each lane is the integer nearest to the product. */
INLINE vu32 short_of(vf32 x, vf32 scale) {
    return (vu32)vf32_fma(x, scale, vf32_splat(SHORT_BIAS));
}
INLINE vu32 paired_shorts(vu32 low, vu32 high) { return (low & 0xFFFF) | high << 16; }

/* Adds some vectors of words, times one word from each row, to the rows' `dots`. */
INLINE void multiply_short_word(int vectors, int rows, const vi16 *words, const char *x,
                                int64_t stride, vi32 *dots) {
    vi16 lanes[VEC_REGISTERS / 8];
    UNROLL
    for (int v = 0; v < vectors; v++) {
        lanes[v] = words[v];
        VEC_OPAQUE(lanes[v]);
    }
    UNROLL
    for (int r = 0; r < rows; r++) {
        const vi16 word = (vi16)vi32_load_splat(x + r * stride);
        UNROLL
        for (int v = 0; v < vectors; v++) {
            dots[r * vectors + v] = vi32_dot_i16(dots[r * vectors + v], lanes[v], word);
        }
    }
}
