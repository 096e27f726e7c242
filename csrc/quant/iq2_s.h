/* f16 scale; 32 low bytes of indices; 32 bytes of signs; 8 bytes of the indices' top two bits; 8
 * bytes of 4-bit scales. */
#pragma once

#include "quant/codebooks.h"

INLINE void iq2_s_group(block_reader block, int group, vu8 codes[8]) {
    const codebook *book = &iq2_s_book;
    const vu32 low = read_group(block, group, 2, 4, 4), high = read_group(block, group, 66, 1, 1);
    read_cells(book, join_indices(book, low, high, 2), codes);
    apply_signs(book, read_group(block, group, 34, 4, 4), codes);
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
    .group = iq2_s_group,
    .scales = leading_scale,
    .sub_scales = iq2_s_sub_scales,
};
