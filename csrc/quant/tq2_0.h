/* 64 bytes of 2-bit codes; f16 scale. */
#pragma once

#include "quant/format.h"

INLINE vu8 tq2_0_codes(block_reader block, int first) {
    return read_runs(block, 0, first, 2, 32, 0);
}

INLINE block_scales tq2_0_scales(block_reader block) {
    return (block_scales){.scale = read_f16(block, 64)};
}

static const block_format tq2_0_format = {
    .type = TYPE_tq2_0,
    .code_bits = 2,
    .zero = 1,
    .sub_block = 32,
    .codes = tq2_0_codes,
    .scales = tq2_0_scales,
};
