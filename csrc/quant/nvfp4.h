/* 4 bytes of scales, as unsigned 8-bit floats (E4M3); 32 bytes of mxfp4's 4-bit floats. */
#pragma once

#include "quant/mxfp4.h"

INLINE vu8 nvfp4_codes(block_reader block, int first) {
    if (block.layout == ACROSS_ROWS)
        return vu8_lookup(mxfp4_levels, read_runs(block, 4, first, 4, 8, 0));
    uint64_t run;
    memcpy(&run, block.at + 4 + first / 2, sizeof run);
    return vu8_lookup(mxfp4_levels, (vu8)(vu64){run, run >> 4} & 15);
}

/* The levels are doubled. */
INLINE block_scales nvfp4_scales(block_reader block) {
    (void)block;
    return (block_scales){.scale = vf32_splat(0.5f)};
}

/* As in ggml, the NaN reads as zero and the top bit is ignored. */
INLINE block_scales nvfp4_sub_scales(block_reader block, int sub) {
    const vi32 byte = (vi32)read_byte(block, sub);
    const vf32 normal = (vf32)(((byte & 127) << 20) + (120 << 23));
    const vf32 scale = vf32_min(normal, normal + normal - 0x1p-6f); /* the second if subnormal */
    return (block_scales){.scale = (vf32)((vi32)scale & (byte != 127))};
}

static const block_format nvfp4_format = {
    .type = TYPE_nvfp4,
    .code_bits = 5,
    .zero = 12,
    .sub_block = 16,
    .codes = nvfp4_codes,
    .scales = nvfp4_scales,
    .sub_scales = nvfp4_sub_scales,
};
