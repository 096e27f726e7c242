/* An expanded strip: STRIP_PANELS panels of block-type weights, in the form that is fastest to
 * multiply. It is a list of rows, each with a vector for every panel. A group of 32 elements has
 *
 *     8 rows of codes, or 16 where they are short;
 *     a row of scales for each sub-block, unless those are in the codes;
 *     a row of offsets, where each group has its own.
 *
 * A block of 256 has after its groups a row of scales, then for any offsets a row of their scale,
 * and a row of 16-bit factors for each two sub-blocks. */
#pragma once

#include "kernels/block_dot.h"

/* All that a product needs to know of the weights' type. */
typedef struct {
    activation_format x;
    bool has_offset;
} strip_form;

INLINE strip_form strip_form_of(const block_format *format) {
    return (strip_form){activations_for(format), format->has_offset};
}

INLINE bool has_long_blocks(strip_form form) { return form.x.span == SEGMENT; }

/* Whether a block is summed in integers. A sub-block's scale is then a whole number, in both halves
 * of a lane, which the multiply that widens 16-bit sums applies at no cost. */
INLINE bool sums_whole_blocks(strip_form form) { return has_long_blocks(form) && !VEC_DOT_WIDE; }

/* Short codes have room for that number themselves. */
INLINE bool has_scaled_codes(strip_form form) { return sums_whole_blocks(form) && form.x.widened; }

INLINE int code_rows(strip_form form) { return form.x.widened ? 16 : 8; }

INLINE int group_rows(strip_form form) {
    if (has_scaled_codes(form)) return code_rows(form);
    return code_rows(form) + 32 / form.x.sub_block + (form.has_offset && !has_long_blocks(form));
}

enum { BLOCK_SCALE_ROW, OFFSET_SCALE_ROW, OFFSET_FACTOR_ROWS };

INLINE int offset_pairs(strip_form form) { return SEGMENT / form.x.sub_block / 2; }

INLINE int block_rows(strip_form form) {
    if (!has_long_blocks(form)) return 0;
    return form.has_offset ? OFFSET_FACTOR_ROWS + offset_pairs(form) : 1;
}

INLINE int segment_rows(strip_form form) {
    return SEGMENT_GROUPS * group_rows(form) + block_rows(form);
}

strip_expander *expander_for(int type) PER_TARGET(expander_for);
