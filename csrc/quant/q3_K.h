/* 32 bytes of third bits; 64 bytes of low two bits; 12 bytes of 6-bit scales; f16 scale. */
#pragma once

#include "quant/format.h"

INLINE vu8 q3_K_codes(block_reader block, int first) {
    return read_runs(block, 32, first, 2, 32, 0) | read_runs(block, 0, first, 1, 32, 2);
}

INLINE block_scales q3_K_scales(block_reader block) {
    return (block_scales){.scale = read_f16(block, 108)};
}

INLINE block_factors q3_K_factors(block_reader block, int quad) {
    const vu8 low = move_bits(read_field(block, 96 + (quad & 1) * 4, 4), (quad >> 1) * 4, 4, 0);
    const vu8 high = move_bits(read_field(block, 104, 4), quad * 2, 2, 4);
    return (block_factors){.scales = (vu32)((low | high) - 32)};
}

static const block_format q3_K_format = {
    .type = TYPE_q3_K,
    .code_bits = 3,
    .zero = 4,
    .sub_block = 16,
    .codes = q3_K_codes,
    .scales = q3_K_scales,
    .factors = q3_K_factors,
};
