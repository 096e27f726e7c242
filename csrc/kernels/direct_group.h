/* The micro-kernel of block_direct.c: 32 elements of one or two panels, times a few columns. */
#pragma once

#include "kernels/block_direct.h"

enum {
    MAX_TOGETHER = 2,
    MAX_WIDTH = 5, /* columns whose dot products with two panels fit 16 registers */
};

/* What a kernel is compiled for. */
typedef struct {
    const block_format *format;
    /* With so many columns, each vector of codes is used as it is made. 0 stands for any number: a
     * group's codes then wait in registers while the columns pass, two at a time. */
    int width;
    int together; /* panels that share each broadcast of activations */
} variant;

/* Where a panel is being read. */
typedef struct {
    const char *words, *ahead;
    block_reader block;
    block_scales scales;
    vu32 factors;         /* of four sub-blocks, with sums_integers */
    vu8 codes[8];         /* of the group, unless they are made on demand */
    block_scales subs[2]; /* of the group's sub-blocks: see sub_scales */
} panel_reader;

/* 32 elements of a column. */
typedef struct {
    const int8_t *codes;
    const int32_t *seeds;
    const float *scale, *scaled_sum;
} column_group;

INLINE column_group group_of(const block_format *format, column x, size_t g) {
    const int8_t *codes = x->codes + 32 * g;
    column shifted = (column)((const float *)x + g);
    /* Or the compiler keeps each field's offset in a register of its own, and runs out of them. */
    if (!__builtin_constant_p(g)) __asm__("" : "+r"(codes), "+r"(shifted));
    const int runs = 32 / run_length(format);
    return (column_group){codes, shifted->seeds + g * (runs - 1), shifted->scales,
                          shifted->scaled_sums};
}

/* Where sums start in 16 bits, the multiplication that widens them can apply a sub-block's scale.
 * A whole block is then summed as integers. */
INLINE bool sums_integers(const block_format *format) {
    return !VEC_DOT_WIDE && activation_span(format) == SEGMENT && !format->sub_scales;
}

/* Two of four signed bytes, as the halves of each lane. */
INLINE vi16 two_factors(vu32 four, int low, int high) {
    return (vi16)pick_bytes(four, low * 0x0101 + high * 0x01010000) >> 8;
}

/* With sums_integers, `scale` holds the bits of the sub-block's factor, twice in each lane. */
INLINE block_scales sub_scales(const block_format *format, const panel_reader *w, int sub) {
    if (sums_integers(format)) {
        if (!format->factors) return (block_scales){.scale = (vf32)(1 + (vi16){0})};
        return (block_scales){.scale = (vf32)two_factors(w->factors, sub % 4, sub % 4)};
    }
    block_scales scales = scales_of(format, w->block, w->scales, sub);
    const float shift = code_centre(format) - format->zero;
    if (format->has_offset && shift)
        scales.offset = vf32_fma(scales.scale, vf32_splat(shift), scales.offset);
    return scales;
}

INLINE vu8 make_codes(const block_format *format, const panel_reader *w, int first, int step) {
    if (format->group) return w->codes[step];
    const vu8 codes = format->codes(w->block, first + 4 * step);
    return format->code_bits == 8 ? codes ^ (uint8_t)VEC_DOT_BIAS : codes;
}

/* The dot products of the run that starts at `start` of a group, in vi32_dot_codes' form. */
INLINE void multiply_run(variant v, const panel_reader *w, int first, const column_group *x,
                         int width, int start, vi32 *dots) {
    const block_format *format = v.format;
    const int run = run_length(format);
    UNROLL
    for (int i = 0; i < width * v.together; i++)
        dots[i] = vi32_splat(code_centre(format) ? x[i / v.together].seeds[start / run] : 0);
    UNROLL
    for (int step = start / 4; step < (start + run) / 4; step++) {
        vu8 codes[MAX_TOGETHER];
        UNROLL
        for (int p = 0; p < v.together; p++) {
            vu8 made = v.width ? make_codes(format, w + p, first, step) : w[p].codes[step];
            /* Or the compiler loads them again for each column. */
            if (v.width > 1) VEC_OPAQUE(made);
            codes[p] = made;
        }
        UNROLL
        for (int i = 0; i < width * v.together; i++) {
            const vi8 four = (vi8)vi32_load_splat(x[i / v.together].codes + 4 * step);
            vi32 dot = format->code_bits == 8
                           ? vi32_dot_bytes(dots[i], codes[i % v.together], four)
                           : vi32_dot_codes(dots[i], codes[i % v.together], four);
            /* Or the compiler regroups the sums, and runs out of registers. */
            VEC_OPAQUE(dot);
            dots[i] = dot;
        }
    }
}

INLINE vf32 add_scaled(const block_format *format, vf32 sum, vi32 dot, block_scales scales,
                       column_group x) {
    if (activation_span(format) == SEGMENT) return vf32_fma(vf32_from_i32(dot), scales.scale, sum);
    sum = vf32_fma(vf32_from_i32(dot), scales.scale * *x.scale, sum);
    return format->has_offset ? vf32_fma(scales.offset, vf32_splat(*x.scaled_sum), sum) : sum;
}

/* Adds group g of a segment, which starts at element `first` of its block, to the sums of `width`
 * columns. With sums_integers, those hold the bits of integers. */
INLINE void multiply_columns(variant v, const panel_reader *w, int first, const column *columns,
                             int width, size_t g, vf32 *sums) {
    const block_format *format = v.format;
    const int size = format->sub_block, run = run_length(format);
    column_group x[MAX_WIDTH];
    UNROLL
    for (int c = 0; c < width; c++) x[c] = group_of(format, columns[c], g);
    vi32 whole[MAX_WIDTH * MAX_TOGETHER], dots[MAX_WIDTH * MAX_TOGETHER];
    UNROLL
    for (int start = 0; start < 32; start += run) {
        multiply_run(v, w, first, x, width, start, dots);
        /* Keeps the sums in memory, and the registers for the dot products. */
        if (VEC_REGISTERS < 32 && v.width > 1) __asm__ volatile("" ::: "memory");
        block_scales scales[MAX_TOGETHER];
        UNROLL
        for (int p = 0; p < v.together; p++)
            scales[p] = v.width ? sub_scales(format, w + p, (first + start) / size)
                                : w[p].subs[start / size];
        UNROLL
        for (int i = 0; i < width * v.together; i++) {
            const block_scales own = scales[i % v.together];
            vf32 sum = sums[i];
            if (sums_integers(format)) {
                sum = (vf32)vi32_dot_i16((vi32)sum, (vi16)dots[i], (vi16)own.scale);
            } else {
                const vi32 dot = format->code_bits == 8 ? dots[i] : vi32_dot_total(dots[i]);
                whole[i] = start % size ? whole[i] + dot : dot;
                if ((start + run) % size) continue;
                sum = add_scaled(format, sum, whole[i], own, x[i / v.together]);
            }
            VEC_OPAQUE(sum);
            sums[i] = sum;
        }
    }
}

INLINE void multiply_group(variant v, panel_reader *w, int first, const column *x, int columns,
                           size_t g, vf32 *sums) {
    const block_format *format = v.format;
    const int size = format->sub_block;
    UNROLL
    for (int p = 0; p < v.together; p++) {
        /* Or the compiler saves the words that groups share, when it could load them again. */
        const char *at = w[p].block.at;
        if (format->factors) __asm__ volatile("" : "+r"(at));
        w[p].block.at = at;
        if (sums_integers(format) && format->factors && first % (4 * size) == 0)
            w[p].factors = format->factors(w[p].block, first / (4 * size)).scales;
        if (format->group) format->group(w[p].block, first / 32, w[p].codes);
        if (v.width) continue;
        UNROLL
        for (int step = 0; step < 8; step++) {
            vu8 codes = make_codes(format, w + p, first, step);
            VEC_OPAQUE(codes);
            w[p].codes[step] = codes;
        }
        UNROLL
        for (int sub = 0; sub < 32 / size; sub++)
            w[p].subs[sub] = sub_scales(format, w + p, first / size + sub);
    }
    if (v.width) return multiply_columns(v, w, first, x, v.width, g, sums);
    NO_UNROLL
    for (; columns >= 2; columns -= 2, x += 2, sums += 2 * v.together)
        multiply_columns(v, w, first, x, 2, g, sums);
    if (columns) multiply_columns(v, w, first, x, 1, g, sums);
}
