/* q4_K's 16 bytes of scales; 32 bytes of fifth bits; 128 bytes of low four bits. */
#pragma once

#include "quant/q4_K.h"

INLINE vu8 q5_K_codes(block_reader block, int first) {
    return read_runs(block, 48, first, 4, 32, 0) | read_runs(block, 16, first, 1, 32, 4);
}

static const block_format q5_K_format = {
    .type = TYPE_q5_K,
    .code_bits = 5,
    .sub_block = 32,
    .has_offset = true,
    .codes = q5_K_codes,
    .scales = q4_K_scales,
    .factors = q4_K_factors,
};
