/* f16 scale; 6-bit scales, as 2 bytes of top bits and 4 of low; 128 bytes of iq4_nl's indices. */
#pragma once

#include "quant/iq4_nl.h"

INLINE vu8 iq4_xs_codes(block_reader block, int first) {
    return vu8_lookup(iq4_levels, read_runs(block, 8, first, 4, 16, 0));
}

INLINE block_scales iq4_xs_sub_scales(block_reader block, int sub) {
    const vu32 low = read_field(block, 4, 4) >> 4 * sub & 15;
    const vu32 high = read_field(block, 2, 2) >> 2 * sub & 3;
    return (block_scales){.scale = vf32_from_i32((vi32)(low | high << 4) - 32)};
}

static const block_format iq4_xs_format = {
    .type = TYPE_iq4_xs,
    .code_bits = 8,
    .sub_block = 32,
    .period = 32,
    .period_bytes = 16,
    .codes = iq4_xs_codes,
    .scales = leading_scale,
    .sub_scales = iq4_xs_sub_scales,
};
