/* f16 scale; 4 bytes of fifth bits; 16 bytes of low four bits. */
#pragma once

#include "quant/encode.h"

INLINE vu8 q5_0_codes(block_reader block, int first) {
    return read_runs(block, 6, first, 4, 16, 0) | read_fifth_bits(block, 2, first);
}

INLINE void q5_0_quantize(const float values[32], uint8_t *block) {
    uint8_t codes[32];
    encode_symmetric(values, 5, block, codes);
    write_fifth_bits(block + 2, codes);
    write_nibbles(block + 6, codes);
}

static const block_format q5_0_format = {
    .type = TYPE_q5_0,
    .lead = 2,
    .code_bits = 5,
    .zero = 16,
    .sub_block = 32,
    .codes = q5_0_codes,
    .scales = leading_scale,
};
