/* f16 scale; f16 minimum; 12 bytes of 6-bit scales and minimums; 128 bytes of 4-bit codes. */
#pragma once

#include "quant/format.h"

INLINE vu8 q4_K_codes(block_reader block, int first) {
    return read_runs(block, 16, first, 4, 32, 0);
}

INLINE block_scales q4_K_scales(block_reader block) {
    return (block_scales){read_f16(block, 0), -read_f16(block, 2)};
}

/* The first four of each lie in a word's low six bits. The last four take their top two bits from
 * what that leaves, and their low four from a third word. */
INLINE block_factors q4_K_factors(block_reader block, int quad) {
    const vu32 scales = read_field(block, 4, 4), minimums = read_field(block, 8, 4);
    if (!quad) return (block_factors){scales & 0x3F3F3F3F, minimums & 0x3F3F3F3F};
    const vu32 low = read_field(block, 12, 4);
    return (block_factors){(vu32)(move_bits(low, 0, 4, 0) | move_bits(scales, 6, 2, 4)),
                           (vu32)(move_bits(low, 4, 4, 0) | move_bits(minimums, 6, 2, 4))};
}

static const block_format q4_K_format = {
    .type = TYPE_q4_K,
    .code_bits = 4,
    .sub_block = 32,
    .has_offset = true,
    .period = 64,
    .period_bytes = 32,
    .codes = q4_K_codes,
    .scales = q4_K_scales,
    .factors = q4_K_factors,
};
