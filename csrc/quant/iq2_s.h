/* f16 scale; 32 low bytes of indices; 32 bytes of signs; 8 bytes of the indices' top two bits; 8
 * bytes of 4-bit scales. */
#pragma once

#include "quant/codebooks.h"

INLINE void iq2_s_indices(block_reader block, int group, vu32 *pairs) {
    join_indices(&iq2_s_book, read_group(block, group, 2, 4, 4), read_group(block, group, 66, 1, 1),
                 2, pairs);
}

INLINE void iq2_s_group(block_reader block, int group, vu8 codes[8]) {
    const vu32 signs = read_group(block, group, 34, 4, 4);
    read_entries(&iq2_s_book, block, group, iq2_s_indices, &signs, codes);
}

INLINE block_scales iq2_s_sub_scales(block_reader block, int sub) {
    return odd_scale(read_nibble(block, 74, sub), 0.125f);
}

static const block_format iq2_s_format = {
    .type = TYPE_iq2_s,
    .lead = 2,
    .code_bits = 7,
    .zero = IQ2_S_ZERO,
    .sub_block = 16,
    .indices = iq2_s_indices,
    .group = iq2_s_group,
    .scales = leading_scale,
    .sub_scales = iq2_s_sub_scales,
};
