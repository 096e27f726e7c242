/* f16 scale; 16 bytes with a bit for each element: set for 1, and clear for -1. */
#pragma once

#include "quant/format.h"

INLINE vu8 q1_0_codes(block_reader block, int first) {
    return read_adjacent(block, 2, first, 1, 1);
}

static const block_format q1_0_format = {
    .type = TYPE_q1_0,
    .lead = 2,
    .code_bits = 2,
    .zero = 1,
    .sub_block = 32,
    .adjacent_codes = 8,
    .codes = q1_0_codes,
    .scales = leading_scale,
};
