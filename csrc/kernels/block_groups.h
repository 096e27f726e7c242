/* What the products with few columns and with many share: unpacking 32 elements of each row, and
 * multiplying them. */
#pragma once

#include "kernels/block_dot.h"
#include "quant/formats.h"

enum { MAX_SUMS = STRIP_PANELS * TILE_COLUMNS };

/* 32 elements of the weights: part of a block in a panel, or of an expanded strip. The strip has 8
 * rows of codes, then each sub-block's scale and any offset, each row STRIP_PANELS vectors. */
typedef struct {
    bool expanded;
    const vu32 *strip;
    block_reader block;
    block_scales scales;
    int first;        /* in the block */
    const vu8 *codes; /* of a format that unpacks a group at a time */
} weight_group;

INLINE int scale_row(const block_format *format, int sub) {
    return 8 + sub * (1 + format->has_offset);
}

INLINE int strip_vectors(const block_format *format) {
    return scale_row(format, 32 / format->sub_block) * STRIP_PANELS;
}

INLINE vu8 group_codes(const block_format *format, weight_group w, int p, int step) {
    if (w.expanded) return (vu8)w.strip[step * STRIP_PANELS + p];
    const vu8 codes = format->group ? w.codes[step] : format->codes(w.block, w.first + 4 * step);
    return format->code_bits == 8 ? codes ^ (uint8_t)VEC_DOT_BIAS : codes;
}

INLINE block_scales group_scales(const block_format *format, weight_group w, int p, int sub) {
    if (w.expanded) {
        const vu32 *row = w.strip + scale_row(format, sub) * STRIP_PANELS + p;
        return (block_scales){(vf32)row[0], (vf32)row[format->has_offset * STRIP_PANELS]};
    }
    block_scales scales = scales_of(format, w.block, w.scales, w.first / format->sub_block + sub);
    const float shift = code_centre(format) - format->zero;
    if (format->has_offset && shift)
        scales.offset = vf32_fma(scales.scale, vf32_splat(shift), scales.offset);
    return scales;
}

/* How long a sum of products can stay in 16 bits, on a target that starts there. */
typedef enum { DOT_CODES, DOT_STEPS, DOT_BYTES } dot_kind;

INLINE dot_kind dot_kind_of(const block_format *format) {
    if (VEC_DOT_WIDE) return DOT_CODES;
    return format->code_bits == 8                ? DOT_BYTES
           : has_wide_seeds(code_centre(format)) ? DOT_STEPS
                                                 : DOT_CODES;
}

INLINE vi32 add_products(dot_kind kind, vi32 dot, vu8 codes, vi8 four) {
    if (kind == DOT_STEPS) return dot + vi32_dot_total(vi32_dot_codes((vi32){0}, codes, four));
    return kind == DOT_BYTES ? vi32_dot_bytes(dot, codes, four) : vi32_dot_codes(dot, codes, four);
}

/* The micro-kernel: adds group g's products to sums[c * panels + p]. Where the activations' span is
 * a whole segment, their scale is left for the caller to apply. */
INLINE void multiply_group(const block_format *format, weight_group w, int panels, int columns,
                           const column *x, int64_t g, vf32 *sums) {
    const dot_kind kind = dot_kind_of(format);
    const int steps = format->sub_block / 4;
    UNROLL
    for (int sub = 0; sub < 8 / steps; sub++) {
        vi32 dots[MAX_SUMS];
        UNROLL
        for (int i = 0; i < columns * panels; i++)
            dots[i] = code_centre(format) ? vi32_splat(x[i / panels][g].seeds[sub]) : (vi32){0};
        UNROLL
        for (int step = sub * steps; step < (sub + 1) * steps; step++) {
            vu8 codes[STRIP_PANELS];
            UNROLL
            for (int p = 0; p < panels; p++) {
                codes[p] = group_codes(format, w, p, step);
                /* Or the compiler loads them again for each column. */
                if (columns > 1) VEC_OPAQUE(codes[p]);
            }
            UNROLL
            for (int c = 0; c < columns; c++) {
                const vi8 four = (vi8)vi32_load_splat(x[c][g].codes + 4 * step);
                UNROLL
                for (int p = 0; p < panels; p++) {
                    vi32 dot = add_products(kind, dots[c * panels + p], codes[p], four);
                    /* Or the compiler regroups the sums, and runs out of registers. */
                    VEC_OPAQUE(dot);
                    dots[c * panels + p] = dot;
                }
            }
        }

        block_scales scales[STRIP_PANELS];
        UNROLL
        for (int p = 0; p < panels; p++) scales[p] = group_scales(format, w, p, sub);
        UNROLL
        for (int i = 0; i < columns * panels; i++) {
            const activation_group *group = &x[i / panels][g];
            vf32 scale = scales[i % panels].scale;
            if (activation_span(format) == 32) scale *= group->scale;
            vf32 sum =
                vf32_fma(vf32_from_i32(kind == DOT_CODES ? vi32_dot_total(dots[i]) : dots[i]),
                         scale, sums[i]);
            if (format->has_offset)
                sum = vf32_fma(scales[i % panels].offset, vf32_splat(group->sums[sub]), sum);
            if (VEC_REGISTERS >= 32) VEC_OPAQUE(sum);
            sums[i] = sum;
        }
    }
}

INLINE void add_segment(const block_format *format, int panels, int columns, const column *x,
                        int64_t g, const vf32 *sums, vf32 *totals) {
    /* Keeps the totals in memory, and the registers for the sums. */
    __asm__ volatile("" ::: "memory");
    UNROLL
    for (int i = 0; i < columns * panels; i++) {
        if (activation_span(format) == 32)
            totals[i] += sums[i];
        else
            totals[i] = vf32_fma(sums[i], vf32_splat(x[i / panels][g].scale), totals[i]);
    }
}

INLINE void expand_group(const block_format *format, weight_group w, vu32 *restrict strip) {
    UNROLL
    for (int step = 0; step < 8; step++)
        strip[step * STRIP_PANELS] = (vu32)group_codes(format, w, 0, step);
    UNROLL
    for (int sub = 0; sub < 32 / format->sub_block; sub++) {
        const block_scales scales = group_scales(format, w, 0, sub);
        strip[scale_row(format, sub) * STRIP_PANELS] = (vu32)scales.scale;
        if (format->has_offset)
            strip[(scale_row(format, sub) + 1) * STRIP_PANELS] = (vu32)scales.offset;
    }
}

/* Fetches as many bytes of later weights as one group of a panel has. Spread out like this,
 * prefetches never queue up and stall the arithmetic. */
INLINE void fetch_group(const block_format *format, const char *words, const char *ahead,
                        int group) {
    const int whole = segment_words(format->type, SEGMENT) * VEC_BYTES,
              size = whole / SEGMENT_GROUPS;
    UNROLL
    for (int offset = 0; offset < size; offset += CACHE_LINE) {
        fetch_line(ahead + group * size + offset);
        /* A large block is not read in order, so the hardware would not bring it into L1. */
        if (type_elements(format->type) == SEGMENT)
            __builtin_prefetch(words + whole + group * size + offset);
    }
}

/* Goes through the groups of a turned segment, numbered from g. It multiplies each, or with no
 * columns expands it. */
INLINE void unpack_segment(const block_format *format, const char *words, int64_t g, int groups,
                           int columns, const column *x, vf32 *sums, vu32 *strip,
                           const char *ahead) {
    const int per_block = type_elements(format->type) / 32;
    const bool one_block = per_block == SEGMENT_GROUPS;
    const int blocks = one_block ? 1 : blocks_per_lead(format);
    const int together = one_block && format->group ? 1 : blocks * per_block;
    vu8 codes[8];
    weight_group w = {.block = panel_block(format, words, 0), .codes = codes};
    if (one_block) w.scales = format->scales(w.block);
    NO_UNROLL
    for (int done = 0; done < groups; done += together) {
        UNROLL
        for (int i = 0; i < together; i++) {
            w.first = 32 * (together < per_block ? done : i % per_block);
            if (!one_block && !w.first) {
                if (i && done + i == groups) return;
                w.block =
                    panel_block(format, words + done / per_block * type_bytes(format->type) * LANES,
                                i / per_block);
                w.scales = format->scales(w.block);
            }
            if (format->group) format->group(w.block, w.first / 32, codes);
            if (columns) fetch_group(format, words, ahead, done + i);
            if (columns)
                multiply_group(format, w, 1, columns, x, g + done + i, sums);
            else
                expand_group(format, w, strip + (g + done + i) * strip_vectors(format));
        }
    }
}

INLINE int segment_length(const block_format *format, int64_t left) {
    return type_elements(format->type) == SEGMENT ? SEGMENT : min64(SEGMENT, left);
}
