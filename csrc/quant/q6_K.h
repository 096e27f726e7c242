/* 128 bytes of low four bits; 64 bytes of top two bits; 16 signed bytes of scales; f16 scale. */
#pragma once

#include "quant/format.h"

INLINE vu8 q6_K_codes(block_reader block, int first) {
    return read_runs(block, 0, first, 4, 64, 0) | read_runs(block, 128, first, 2, 32, 4);
}

INLINE block_scales q6_K_scales(block_reader block) {
    return (block_scales){.scale = read_f16(block, 208)};
}

INLINE block_factors q6_K_factors(block_reader block, int quad) {
    return (block_factors){.scales = read_field(block, 192 + 4 * quad, 4)};
}

static const block_format q6_K_format = {
    .type = TYPE_q6_K,
    .code_bits = 6,
    .zero = 32,
    .sub_block = 16,
    .codes = q6_K_codes,
    .scales = q6_K_scales,
    .factors = q6_K_factors,
};
