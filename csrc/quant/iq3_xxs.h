/* f16 scale; 64 bytes of indices; for each 32 elements, a word of 28 signs and a 4-bit scale. */
#pragma once

#include "quant/codebooks.h"

INLINE void iq3_xxs_indices(block_reader block, int group, vu32 *pairs) {
    UNROLL
    for (int i = 0; i < 8; i += 4)
        join_indices(&iq3_xxs_book, read_group(block, group, 2 + i, 8, 4), (vu32){0}, 0,
                     pairs + i / 2);
}

INLINE void iq3_xxs_group(block_reader block, int group, vu8 codes[8]) {
    const vu32 signs = signs_from_sevens(read_group(block, group, 66, 4, 4));
    read_entries(&iq3_xxs_book, block, group, iq3_xxs_indices, &signs, codes);
}

INLINE block_scales iq3_xxs_sub_scales(block_reader block, int sub) {
    return odd_scale(read_byte(block, 69 + 4 * sub) >> 4, 0.25f);
}

static const block_format iq3_xxs_format = {
    .type = TYPE_iq3_xxs,
    .lead = 2,
    .code_bits = 7,
    .zero = IQ3_XXS_ZERO,
    .sub_block = 32,
    .indices = iq3_xxs_indices,
    .group = iq3_xxs_group,
    .scales = leading_scale,
    .sub_scales = iq3_xxs_sub_scales,
};
