/* Runs of 32 and 16 bytes of five codes, and of 4 bytes of four; f16 scale. A byte is a fraction of
 * 256, and its codes are that fraction's digits in base 3. */
#pragma once

#include "quant/format.h"

INLINE vu8 vu8_tripled(vu8 v) { return v + v + v; }

INLINE vu8 tq1_0_codes(block_reader block, int first) {
    const int start = first < 160 ? 0 : first < 240 ? 160 : 240;
    const int run = first < 160 ? 32 : first < 240 ? 16 : 4;
    const int offset = start / 5 + (first - start) % run;
    /* Tripling drops the leading digit. It also keeps the flipped top bit, by which bytes can be
     * compared as signed. */
    vu8 bytes = (vu8)(run == 4 ? read_field(block, offset, 4) : read_codes(block, offset)) ^ 128;
    for (int digit = 0; digit < (first - start) / run; digit++) bytes = vu8_tripled(bytes);
    for (int digit = 1; run == 4 && block.layout != ACROSS_ROWS && digit < 4; digit++)
        bytes = vu8_select((vu8)(vi32_iota() >= digit), vu8_tripled(bytes), bytes);
    return (vu8)(-((vi8)bytes > 85 - 128) - ((vi8)bytes > 170 - 128));
}

INLINE block_scales tq1_0_scales(block_reader block) {
    return (block_scales){.scale = read_f16(block, 52)};
}

static const block_format tq1_0_format = {
    .type = TYPE_tq1_0,
    .code_bits = 2,
    .zero = 1,
    .sub_block = 32,
    .codes = tq1_0_codes,
    .scales = tq1_0_scales,
};
