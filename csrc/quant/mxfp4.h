/* An exponent byte (E8M0); 16 bytes of 4-bit floats (E2M1). */
#pragma once

#include "quant/encode.h"

/* Twice each float, which makes it whole, plus the zero of 12. */
static const uint8_t mxfp4_levels[16] = {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};

INLINE vu8 mxfp4_codes(block_reader block, int first) {
    return vu8_lookup(mxfp4_levels, read_runs(block, 1, first, 4, 16, 0));
}

/* 2^(exponent - 128), which is subnormal for the lowest two. */
INLINE block_scales mxfp4_scales(block_reader block) {
    const vi32 exponent = (vi32)read_byte(block, 0);
    return (block_scales){
        .scale = (vf32)vi32_max(exponent * (1 << 23) - (1 << 23), (exponent + 1) << 21)};
}

INLINE void mxfp4_quantize(const float values[32], uint8_t *block) {
    const float largest = largest_magnitude(values, 32)[0];
    /* The type has no NaN as ggml reads it; its top exponent at least overflows. */
    block[0] = isfinite(largest) ? (uint8_t)fmaxf(floorf(log2f(largest)) + 125, 0) : 255;
    const vf32 scale = mxfp4_scales((block_reader){.at = (const char *)block}).scale;
    uint8_t codes[32];
    vi32 indices[32 / LANES];
    for (int i = 0; i < 32; i += LANES) {
        const vf32 steps = vf32_load(values + i) / scale;
        vi32 index = {0};
        for (int above = 1; above < 8; above++)
            index -=
                ~(vf32_abs(steps) <= (mxfp4_levels[above - 1] + mxfp4_levels[above]) / 2.0f - 12);
        indices[i / LANES] = index | ((steps < 0) & (index > 0) & 8);
    }
    write_codes(codes, indices);
    write_nibbles(block + 1, codes);
}

static const block_format mxfp4_format = {
    .type = TYPE_mxfp4,
    .lead = 1,
    .code_bits = 5,
    .zero = 12,
    .sub_block = 32,
    .codes = mxfp4_codes,
    .scales = mxfp4_scales,
};
