/* f16 scale; for each 8 elements, a 9-bit index and 7 signs; 8 bytes of 4-bit scales. */
#pragma once

#include "quant/codebooks.h"

INLINE void iq2_xs_indices(block_reader block, int group, vu32 *pairs) {
    UNROLL
    for (int i = 0; i < 2; i++) pairs[i] = read_group(block, group, 2 + 4 * i, 8, 4) & 0x01FF01FF;
}

INLINE void iq2_xs_group(block_reader block, int group, vu8 codes[8]) {
    const vu32 first = read_group(block, group, 2, 8, 4), last = read_group(block, group, 6, 8, 4);
    /* Taken as they lie, the two middle entries change places. */
    vu8 cells[8];
    const vu32 signs = with_parity((vu32)((vu16)first >> 9) | (last >> 1 & 0x7F007F00));
    read_entries(&iq2_xs_book, block, group, iq2_xs_indices, &signs, cells);
    UNROLL
    for (int i = 0; i < 8; i++) codes[i] = cells[i < 2 || i >= 6 ? i : i ^ 6];
}

INLINE block_scales iq2_xs_sub_scales(block_reader block, int sub) {
    return odd_scale(read_nibble(block, 66, sub), 0.125f);
}

static const block_format iq2_xs_format = {
    .type = TYPE_iq2_xs,
    .lead = 2,
    .code_bits = 7,
    .zero = IQ2_XS_ZERO,
    .sub_block = 16,
    .indices = iq2_xs_indices,
    .group = iq2_xs_group,
    .scales = leading_scale,
    .sub_scales = iq2_xs_sub_scales,
};
