/* 16 bytes of 4-bit scales and minimums; 64 bytes of 2-bit codes; f16 scale; f16 minimum. */
#pragma once

#include "quant/format.h"

INLINE vu8 q2_K_codes(block_reader block, int first) {
    return read_runs(block, 16, first, 2, 32, 0);
}

INLINE block_scales q2_K_scales(block_reader block) {
    return (block_scales){read_f16(block, 80), -read_f16(block, 82)};
}

INLINE block_factors q2_K_factors(block_reader block, int quad) {
    const vu32 both = read_field(block, 4 * quad, 4);
    return (block_factors){(vu32)move_bits(both, 0, 4, 0), (vu32)move_bits(both, 4, 4, 0)};
}

static const block_format q2_K_format = {
    .type = TYPE_q2_K,
    .code_bits = 2,
    .sub_block = 16,
    .has_offset = true,
    .codes = q2_K_codes,
    .scales = q2_K_scales,
    .factors = q2_K_factors,
};
