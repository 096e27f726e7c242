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

INLINE const activation_segment *segment_of(const block_format *format, column x, int64_t g) {
    return segment_at(activations_for(format), x, (uint64_t)g / SEGMENT_GROUPS);
}

/* The micro-kernel: adds group g's products to sums[c * panels + p]. Where the activations' span is
 * a whole segment, their scale is left for the caller to apply. */
INLINE void multiply_group(const block_format *format, weight_group w, int panels, int columns,
                           const column *x, int64_t g, vf32 *sums) {
    const bool bytes = format->code_bits == 8;
    const int steps = run_length(format) / 4, at = g & 7;
    UNROLL
    for (int run = 0; run < 8 / steps; run++) {
        const int sub = 4 * run * steps / format->sub_block;
        vi32 dots[MAX_SUMS];
        UNROLL
        for (int i = 0; i < columns * panels; i++)
            dots[i] =
                code_centre(format)
                    ? vi32_splat(segment_of(format, x[i / panels], g)->seeds[at * 8 / steps + run])
                    : (vi32){0};
        UNROLL
        for (int step = run * steps; step < (run + 1) * steps; step++) {
            vu8 codes[STRIP_PANELS];
            UNROLL
            for (int p = 0; p < panels; p++) {
                codes[p] = group_codes(format, w, p, step);
                /* Or the compiler loads them again for each column. */
                if (columns > 1) VEC_OPAQUE(codes[p]);
            }
            UNROLL
            for (int c = 0; c < columns; c++) {
                const vi8 four =
                    (vi8)vi32_load_splat(segment_of(format, x[c], g)->codes + 32 * at + 4 * step);
                UNROLL
                for (int p = 0; p < panels; p++) {
                    vi32 dot = bytes ? vi32_dot_bytes(dots[c * panels + p], codes[p], four)
                                     : vi32_dot_codes(dots[c * panels + p], codes[p], four);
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
            const activation_segment *segment = segment_of(format, x[i / panels], g);
            vf32 scale = scales[i % panels].scale;
            if (activation_span(format) == 32) scale *= segment->scales[at];
            vf32 sum =
                vf32_fma(vf32_from_i32(bytes ? dots[i] : vi32_dot_total(dots[i])), scale, sums[i]);
            if (format->has_offset && 4 * run * steps % format->sub_block == 0)
                sum = vf32_fma(scales[i % panels].offset,
                               vf32_splat(activation_span(format) == 32
                                              ? segment->scaled_sums[at]
                                              : segment->sums[at * 32 / format->sub_block + sub]),
                               sum);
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
            totals[i] = vf32_fma(
                sums[i], vf32_splat(segment_of(format, x[i / panels], g)->scales[0]), totals[i]);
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
