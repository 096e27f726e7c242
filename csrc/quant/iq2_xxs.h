/* f16 scale; for each 32 elements, 4 bytes of indices and a word of 28 signs and a 4-bit scale. */
#pragma once

#include "quant/codebooks.h"

INLINE void iq2_xxs_indices(block_reader block, int group, vu32 *pairs) {
    join_indices(&iq2_xxs_book, read_group(block, group, 2, 8, 4), (vu32){0}, 0, pairs);
}

INLINE void iq2_xxs_group(block_reader block, int group, vu8 codes[8]) {
    const vu32 signs = signs_from_sevens(read_group(block, group, 6, 8, 4));
    read_entries(&iq2_xxs_book, block, group, iq2_xxs_indices, &signs, codes);
}

INLINE block_scales iq2_xxs_sub_scales(block_reader block, int sub) {
    return odd_scale(read_byte(block, 9 + 8 * sub) >> 4, 0.125f);
}

static const block_format iq2_xxs_format = {
    .type = TYPE_iq2_xxs,
    .lead = 2,
    .code_bits = 7,
    .zero = IQ2_XXS_ZERO,
    .sub_block = 32,
    .indices = iq2_xxs_indices,
    .group = iq2_xxs_group,
    .scales = leading_scale,
    .sub_scales = iq2_xxs_sub_scales,
};
