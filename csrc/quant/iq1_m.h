/* iq1_s's elements. 32 low bytes of indices; for each index a nibble, of its top three bits and a
 * sign; four 16-bit words, each with four 3-bit scales and a nibble of the f16 scale. */
#pragma once

#include "quant/codebooks.h"

INLINE void iq1_m_indices(block_reader block, int group, vu32 *pairs) {
    join_indices(&iq1_s_book, read_group(block, group, 0, 4, 4), read_group(block, group, 32, 2, 2),
                 4, pairs);
}

INLINE void iq1_m_group(block_reader block, int group, vu8 codes[8]) {
    read_entries(&iq1_s_book, block, group, iq1_m_indices, NULL, codes);
    const vu32 high = read_group(block, group, 32, 2, 2);
    UNROLL
    for (int i = 0; i < 8; i++)
        codes[i] |= move_bits((vu32)pick_bytes(~high, i / 4 * 0x01010101), i & 2 ? 7 : 3, 1, 1);
}

INLINE block_scales iq1_m_scales(block_reader block) {
    const vu32 first = read_field(block, 48, 4), last = read_field(block, 52, 4);
    const vu32 half =
        (first >> 12 & 15) | (first >> 24 & 0xF0) | (last >> 4 & 0xF00) | (last >> 16 & 0xF000);
    return (block_scales){.scale = vf32_from_f16(vu16_from_u32(half))};
}

INLINE block_scales iq1_m_sub_scales(block_reader block, int sub) {
    return odd_scale(
        read_field(block, 48 + (sub >> 3) * 4, 4) >> ((sub & 4) * 4 + (sub & 3) * 3) & 7, 0.125f);
}

static const block_format iq1_m_format = {
    .type = TYPE_iq1_m,
    .code_bits = 5,
    .zero = 9,
    .sub_block = 16,
    .indices = iq1_m_indices,
    .group = iq1_m_group,
    .scales = iq1_m_scales,
    .sub_scales = iq1_m_sub_scales,
};
