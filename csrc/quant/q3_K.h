/* 32 bytes of third bits; 64 bytes of low two bits; 12 bytes of 6-bit scales; f16 scale. */
#pragma once

#include "quant/format.h"

INLINE vu8 q3_K_codes(block_reader block, int first) {
    return read_runs(block, 32, first, 2, 32, 0) | read_runs(block, 0, first, 1, 32, 2);
}

INLINE block_scales q3_K_scales(block_reader block) {
    return (block_scales){.scale = read_f16(block, 108)};
}

INLINE block_scales q3_K_sub_scales(block_reader block, int sub) {
    const vu32 low = read_field(block, 96 + (sub & 7), 1) >> (sub >> 3) * 4 & 15;
    const vu32 high = read_field(block, 104 + (sub & 3), 1) >> (sub >> 2) * 2 & 3;
    return (block_scales){.scale = vf32_from_i32((vi32)(low | high << 4) - 32)};
}

static const block_format q3_K_format = {
    .type = TYPE_q3_K,
    .code_bits = 3,
    .zero = 4,
    .sub_block = 16,
    .codes = q3_K_codes,
    .scales = q3_K_scales,
    .sub_scales = q3_K_sub_scales,
};
