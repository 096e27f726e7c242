/* 16 bytes of 4-bit scales and minimums; 64 bytes of 2-bit codes; f16 scale; f16 minimum. */
#pragma once

#include "quant/format.h"

INLINE vu8 q2_K_codes(block_reader block, int first) {
    return read_runs(block, 16, first, 2, 32, 0);
}

INLINE block_scales q2_K_scales(block_reader block) {
    return (block_scales){read_f16(block, 80), -read_f16(block, 82)};
}

INLINE block_scales q2_K_sub_scales(block_reader block, int sub) {
    const vi32 both = (vi32)read_byte(block, sub);
    return (block_scales){vf32_from_i32(both & 15), vf32_from_i32(both >> 4)};
}

static const block_format q2_K_format = {
    .type = TYPE_q2_K,
    .code_bits = 2,
    .sub_block = 16,
    .has_offset = true,
    .codes = q2_K_codes,
    .scales = q2_K_scales,
    .sub_scales = q2_K_sub_scales,
};
