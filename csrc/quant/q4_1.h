/* f16 scale; f16 offset; 16 bytes of 4-bit codes. */
#pragma once

#include "quant/encode.h"

INLINE vu8 q4_1_codes(block_reader block, int first) {
    return read_runs(block, 4, first, 4, 16, 0);
}

INLINE void q4_1_quantize(const float values[32], uint8_t *block) {
    uint8_t codes[32];
    encode_range(values, 4, block, codes);
    write_nibbles(block + 4, codes);
}

static const block_format q4_1_format = {
    .type = TYPE_q4_1,
    .code_bits = 4,
    .sub_block = 32,
    .has_offset = true,
    .codes = q4_1_codes,
    .scales = leading_scale_and_offset,
};
