/* f16 scale; 16 bytes of 4-bit indices into uneven levels. */
#pragma once

#include "quant/encode.h"

static const int8_t iq4_levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                      1,    13,   25,  38,  53,  69,  89,  113};

INLINE vu8 iq4_nl_codes(block_reader block, int first) {
    return vu8_lookup(iq4_levels, read_runs(block, 2, first, 4, 16, 0));
}

/* Puts the peak on the lowest level, then fits the scale by least squares weighted by value^2. */
INLINE void iq4_nl_quantize(const float values[32], uint8_t *block) {
    const float peak = signed_peak(values), rough = peak / iq4_levels[0];
    const float inverse = fabsf(peak) < 1e-15f ? 0 : 1 / rough;
    uint8_t codes[32];
    vi32 indices[32 / LANES];
    vf32 covariance = {0}, variance = {0};
    for (int i = 0; i < 32; i += LANES) {
        const vf32 steps = vf32_load(values + i) * inverse;
        vi32 index = {0};
        for (int above = 1; above < 16; above++)
            index -= steps >= (iq4_levels[above - 1] + iq4_levels[above]) / 2.0f;
        indices[i / LANES] = index;
        const vf32 level =
            vf32_from_i32((vi32)((vu32)vu8_lookup(iq4_levels, (vu8)index) << 24) >> 24);
        covariance += steps * steps * level * steps;
        variance += steps * steps * level * level;
    }
    write_f16(block, inverse ? rough * vf32_sum(covariance) / vf32_sum(variance) : rough);
    write_codes(codes, indices);
    write_nibbles(block + 2, codes);
}

static const block_format iq4_nl_format = {
    .type = TYPE_iq4_nl,
    .lead = 2,
    .code_bits = 8,
    .sub_block = 32,
    .codes = iq4_nl_codes,
    .scales = leading_scale,
};
