/* f16 scale; 32 signed bytes. */
#pragma once

#include "quant/encode.h"

INLINE vu8 q8_0_codes(block_reader block, int first) { return (vu8)read_codes(block, 2 + first); }

INLINE void q8_0_write_codes(const float values[32], float inverse, uint8_t *block) {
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

/* The same where every step is finite and within 127.5. A tie's last bit is clear, and setting it
 * moves the tie away from zero, while no other value reaches or passes one. */
INLINE void q8_0_write_codes_in_range(const float values[32], float inverse, uint8_t *block) {
    vi32 codes[32 / LANES];
    UNROLL
    for (int i = 0; i < 32; i += LANES)
        codes[i / LANES] = vi32_round((vf32)((vi32)(vf32_load(values + i) * inverse) | 1));
    write_codes(block + 2, codes);
}

INLINE void q8_0_quantize(const float values[32], uint8_t *block) {
    const float scale = largest_magnitude(values, 32)[0] / 127;
    write_f16(block, scale);
    q8_0_write_codes(values, inverse_or_zero(scale), block);
}

/* The same for LANES blocks, whose scales are found together. */
INLINE void q8_0_quantize_lanes(const float *values, uint8_t *blocks) {
    vu32 sizes[LANES];
    UNROLL
    for (int i = 0; i < LANES; i++) sizes[i] = (vu32)largest_in_lanes(values + 32 * i, 32);
    const vf32 scales = (vf32)vec_fold_each(FOLD_MAX_I32, sizes) / 127;
    const vf32 inverses = (vf32)((vi32)(1 / scales) & (scales != 0));
    const vi32 in_range = ((scales >= 0x1p-126f) & (scales < INFINITY)) | (scales == 0);
    const bool needs_limits = vi32_any(~in_range);
    const vu16 halves = vf32_to_f16(scales);
    NO_UNROLL
    for (int i = 0; i < LANES; i++, values += 32, blocks += type_bytes(TYPE_q8_0)) {
        /* Memory is kept busy between one search for scales and the next. */
        __builtin_prefetch(values + 2 * 32 * LANES);
        __builtin_prefetch(values + 2 * 32 * LANES + 16);
        memcpy(blocks, (const uint16_t *)&halves + i, 2);
        needs_limits ? q8_0_write_codes(values, inverses[i], blocks)
                     : q8_0_write_codes_in_range(values, inverses[i], blocks);
    }
}

static const block_format q8_0_format = {
    .type = TYPE_q8_0,
    .lead = 2,
    .code_bits = 8,
    .sub_block = 32,
    .codes = q8_0_codes,
    .scales = leading_scale,
};
