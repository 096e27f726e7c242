/* f16 scale; 16 bytes of 2-bit codes, in order. */
#pragma once

#include "quant/format.h"

INLINE vu8 q2_0_codes(block_reader block, int first) {
    return read_adjacent(block, 2, first, 2, 0);
}

static const block_format q2_0_format = {
    .type = TYPE_q2_0,
    .lead = 2,
    .code_bits = 2,
    .zero = 1,
    .sub_block = 32,
    .adjacent_codes = 4,
    .codes = q2_0_codes,
    .scales = leading_scale,
};
