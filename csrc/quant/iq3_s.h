/* f16 scale; 64 low bytes of indices; 8 bytes of their ninth bits; 32 bytes of signs; 4 bytes of
 * 4-bit scales. */
#pragma once

#include "quant/codebooks.h"

INLINE void iq3_s_indices(block_reader block, int group, vu32 *pairs) {
    const vu32 high = read_group(block, group, 66, 1, 1);
    UNROLL
    for (int i = 0; i < 8; i += 4)
        join_indices(&iq3_s_book, read_group(block, group, 2 + i, 8, 4), high >> i, 1,
                     pairs + i / 2);
}

INLINE void iq3_s_group(block_reader block, int group, vu8 codes[8]) {
    const vu32 signs = read_group(block, group, 74, 4, 4);
    read_entries(&iq3_s_book, block, group, iq3_s_indices, &signs, codes);
}

INLINE block_scales iq3_s_sub_scales(block_reader block, int sub) {
    return odd_scale(read_nibble(block, 106, sub), 1);
}

static const block_format iq3_s_format = {
    .type = TYPE_iq3_s,
    .lead = 2,
    .code_bits = 5,
    .zero = IQ3_S_ZERO,
    .sub_block = 32,
    .indices = iq3_s_indices,
    .group = iq3_s_group,
    .scales = leading_scale,
    .sub_scales = iq3_s_sub_scales,
};
