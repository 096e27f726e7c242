/* f16 scale; 32 low bytes of indices; for each 32 elements, 16 bits: the indices' top three, a
 * 3-bit scale and a sign. An element is -1, 0 or 1, plus an eighth of that sign; codes count
 * eighths. */
#pragma once

#include "quant/codebooks.h"

INLINE void iq1_s_indices(block_reader block, int group, vu32 *pairs) {
    join_indices(&iq1_s_book, read_group(block, group, 2, 4, 4), read_group(block, group, 34, 2, 2),
                 3, pairs);
}

INLINE void iq1_s_group(block_reader block, int group, vu8 codes[8]) {
    read_entries(&iq1_s_book, block, group, iq1_s_indices, NULL, codes);
    const vu32 high = read_group(block, group, 34, 2, 2);
    const vu8 shift = (vu8)(~((vi32)(high << 16) >> 31) & 0x02020202);
    UNROLL
    for (int i = 0; i < 8; i++) codes[i] |= shift;
}

INLINE block_scales iq1_s_sub_scales(block_reader block, int sub) {
    return odd_scale(read_field(block, 35 + 2 * sub, 1) >> 4 & 7, 0.125f);
}

static const block_format iq1_s_format = {
    .type = TYPE_iq1_s,
    .lead = 2,
    .code_bits = 5,
    .zero = 9,
    .sub_block = 32,
    .indices = iq1_s_indices,
    .group = iq1_s_group,
    .scales = leading_scale,
    .sub_scales = iq1_s_sub_scales,
};
