/* Unpacks a panel of block-type weights into its place in a strip. */
#include "kernels/strip_form.h"
#include "quant/formats.h"

/* A long block's sub-block scales are whole multiples of this, where they are not factors. */
#define SUB_SCALE_UNIT 0.125f

INLINE void put_row(vu32 *rows, int row, vu32 v) { rows[row * STRIP_PANELS] = v; }

/* A sub-block's scale as a whole number, in both halves of each lane. */
INLINE vi16 whole_scale(const block_format *format, block_reader block, int sub) {
    if (format->factors)
        return widen_bytes(format->factors(block, sub >> 2).scales, sub & 3, sub & 3);
    if (!format->sub_scales) return 1 + (vi16){0};
    const vi32 units = vi32_round(format->sub_scales(block, sub).scale * (1 / SUB_SCALE_UNIT));
    return (vi16)pick_bytes((vu32)units, 0x01000100);
}

INLINE void expand_codes(const block_format *format, block_reader block, int group, vu32 *rows) {
    const strip_form form = strip_form_of(format);
    const vi16 scale = has_scaled_codes(form) ? whole_scale(format, block, group) : 1 + (vi16){0};
    vu8 together[8];
    if (format->group) format->group(block, group, together);
    UNROLL
    for (int step = 0; step < 8; step++) {
        const vu8 codes =
            format->group ? together[step] : format->codes(block, 32 * group + 4 * step);
        if (form.x.widened) {
            put_row(rows, 2 * step, (vu32)(widen_bytes((vu32)codes, 0, 1) * scale));
            put_row(rows, 2 * step + 1, (vu32)(widen_bytes((vu32)codes, 2, 3) * scale));
        } else {
            put_row(rows, step,
                    (vu32)(format->code_bits == 8 ? codes ^ (uint8_t)VEC_DOT_BIAS : codes));
        }
    }
}

INLINE void expand_group(const block_format *format, block_reader block, block_scales scales,
                         int group, vu32 *rows) {
    const strip_form form = strip_form_of(format);
    expand_codes(format, block, group, rows);
    if (has_scaled_codes(form)) return;
    const int subs = 32 / format->sub_block;
    UNROLL
    for (int i = 0; i < subs; i++) {
        const int sub = group * subs + i;
        put_row(rows, code_rows(form) + i,
                sums_whole_blocks(form) ? (vu32)whole_scale(format, block, sub)
                                        : (vu32)scales_of(format, block, scales, sub).scale);
    }
    if (!format->has_offset || has_long_blocks(form)) return;
    const float shift = code_centre(format) - format->zero;
    put_row(
        rows, code_rows(form) + subs,
        (vu32)(shift ? vf32_fma(scales.scale, vf32_splat(shift), scales.offset) : scales.offset));
}

INLINE void expand_long_block(const block_format *format, block_reader block, vu32 *rows) {
    const strip_form form = strip_form_of(format);
    const block_scales scales = format->scales(block);
    const int stride = group_rows(form) * STRIP_PANELS;
    book_indices indices[SEGMENT_GROUPS];
    read_indices(format, &block, indices);
    if (format->group) {
        NO_UNROLL
        for (int g = 0; g < SEGMENT_GROUPS; g++)
            expand_group(format, block, scales, g, rows + g * stride);
    } else {
        UNROLL
        for (int g = 0; g < SEGMENT_GROUPS; g++)
            expand_group(format, block, scales, g, rows + g * stride);
    }
    rows += SEGMENT_GROUPS * stride;
    const float unit = format->sub_scales && !format->factors ? SUB_SCALE_UNIT : 1;
    put_row(rows, BLOCK_SCALE_ROW, (vu32)(scales.scale * unit));
    if (!format->has_offset) return;
    put_row(rows, OFFSET_SCALE_ROW, (vu32)scales.offset);
    UNROLL
    for (int pair = 0; pair < offset_pairs(form); pair++) {
        const vu32 four = format->factors(block, pair / 2).offsets;
        put_row(rows, OFFSET_FACTOR_ROWS + pair,
                (vu32)widen_bytes(four, pair % 2 * 2, pair % 2 * 2 + 1));
    }
}

INLINE void expand_short_blocks(const block_format *format, const char *words, int count,
                                vu32 *rows) {
    const int blocks = count / type_elements(format->type);
    NO_UNROLL
    for (int i = 0; i < blocks; i++) {
        const block_reader block = panel_block(format, words, i);
        const block_scales scales = format->scales(block);
        UNROLL
        for (int g = 0; g < type_elements(format->type) / 32; g++) {
            expand_group(format, block, scales, g, rows);
            rows += group_rows(strip_form_of(format)) * STRIP_PANELS;
        }
    }
}

INLINE void expand(const block_format *format, const panel *weights, int64_t first, int64_t count,
                   vu32 *restrict rows) {
    const strip_form form = strip_form_of(format);
    segment_buffer buffer;
    for (int64_t done = 0; done < count; done += SEGMENT) {
        const int length = min64(SEGMENT, count - done);
        const char *words = panel_segment(weights, format->type, first + done, length, &buffer);
        if (has_long_blocks(form))
            expand_long_block(format, panel_block(format, words, 0), rows);
        else
            expand_short_blocks(format, words, length, rows);
        rows += segment_rows(form) * STRIP_PANELS;
    }
}

#define X(name, elements, bytes)                                                                   \
    static void name##_expand(const panel *w, int64_t first, int64_t count, vu32 *rows) {          \
        expand(&name##_format, w, first, count, rows);                                             \
    }
BLOCK_TYPES(X)
#undef X

strip_expander *expander_for(int type) {
    switch (type) {
#define X(name, elements, bytes)                                                                   \
    case TYPE_##name:                                                                              \
        return name##_expand;
        BLOCK_TYPES(X)
#undef X
    default:
        __builtin_trap();
    }
}
