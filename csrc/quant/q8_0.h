/* f16 scale; 32 signed bytes. */
#pragma once

#include "quant/encode.h"

INLINE vu8 q8_0_codes(block_reader block, int first) { return (vu8)read_codes(block, 2 + first); }

INLINE void q8_0_quantize(const float values[32], uint8_t *block) {
    const float scale = largest_magnitude(values, 32)[0] / 127, inverse = inverse_or_zero(scale);
    write_f16(block, scale);
    vi32 codes[32 / LANES];
    UNROLL
    for (int i = 0; i < 32; i += LANES) {
        const vf32 steps = vf32_load(values + i) * inverse;
        /* The float below one half, with the value's sign, rounds ties away from zero. */
        const vf32 half = (vf32)(((vi32)steps & INT32_MIN) | (vi32)vf32_splat(0x1.fffffep-2f));
        codes[i / LANES] = truncate_within(steps + half, -127, 127);
    }
    write_codes(block + 2, codes);
}

static const block_format q8_0_format = {
    .type = TYPE_q8_0,
    .lead = 2,
    .code_bits = 8,
    .sub_block = 32,
    .codes = q8_0_codes,
    .scales = leading_scale,
};
