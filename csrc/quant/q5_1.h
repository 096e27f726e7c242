/* f16 scale; f16 offset; 4 bytes of fifth bits; 16 bytes of low four bits. */
#pragma once

#include "quant/encode.h"

INLINE vu8 q5_1_codes(block_reader block, int first) {
    return read_runs(block, 8, first, 4, 16, 0) | read_fifth_bits(block, 4, first);
}

INLINE void q5_1_quantize(const float values[32], uint8_t *block) {
    uint8_t codes[32];
    encode_range(values, 5, block, codes);
    write_fifth_bits(block + 4, codes);
    write_nibbles(block + 8, codes);
}

static const block_format q5_1_format = {
    .type = TYPE_q5_1,
    .code_bits = 5,
    .sub_block = 32,
    .has_offset = true,
    .codes = q5_1_codes,
    .scales = leading_scale_and_offset,
};
