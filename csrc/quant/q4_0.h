/* f16 scale; 16 bytes of 4-bit codes. */
#pragma once

#include "quant/encode.h"

INLINE vu8 q4_0_codes(block_reader block, int first) {
    return read_runs(block, 2, first, 4, 16, 0);
}

INLINE void q4_0_quantize(const float values[32], uint8_t *block) {
    uint8_t codes[32];
    encode_symmetric(values, 4, block, codes);
    write_nibbles(block + 2, codes);
}

static const block_format q4_0_format = {
    .type = TYPE_q4_0,
    .lead = 2,
    .code_bits = 4,
    .zero = 8,
    .sub_block = 32,
    .codes = q4_0_codes,
    .scales = leading_scale,
};
