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

/* Whether a block goes in a loop over its periods, since unrolled it would outgrow the CPU's cache
 * of decoded instructions. With one column, factors are cheaper to apply than to list. */
INLINE bool goes_by_periods(variant v) {
    return v.format->period && (v.width > 1 || !v.format->factors);
}

/* Where a panel is being read. */
typedef struct {
    const char *words, *ahead;
    block_reader block;
    block_scales scales;
    vu32 factors;         /* of four sub-blocks, with sums_integers */
    vu8 codes[8];         /* of the group, unless they are made on demand */
    block_scales subs[2]; /* of the group's sub-blocks: see sub_scales */
    const vf32 *listed;   /* or, going by periods, the scales of those from the period's first on */
} panel_reader;

/* Which group of a segment is meant, and by how many groups the columns' pointers have been moved
 * towards it. Moved pointers spare a loop the computing of each address. */
typedef struct {
    ptrdiff_t g, moved;
} group_place;

INLINE bool is_moving(group_place place) { return !__builtin_constant_p(place.moved); }

/* Addresses that depend on the group are hidden from the compiler, or it keeps each in a register
 * of its own, and runs out of them. */
INLINE const int8_t *group_codes(column x, group_place place) {
    const int8_t *codes = x->codes + 32 * (place.g - place.moved);
    if (!__builtin_constant_p(place.g - place.moved)) __asm__("" : "+r"(codes));
    return codes;
}

/* How far to shift a column so that the first word of each field is the group's. */
INLINE ptrdiff_t shift_to_group(group_place place) {
    ptrdiff_t bytes = place.g * sizeof(float) - 32 * place.moved;
    if (is_moving(place)) __asm__ volatile("" : "+r"(bytes));
    return bytes;
}

INLINE column shifted(column x, group_place place, ptrdiff_t bytes) {
    x = (column)((const char *)x + bytes);
    if (!is_moving(place) && !__builtin_constant_p(bytes)) __asm__("" : "+r"(x));
    return x;
}

INLINE void move_columns(column *x, int width, int groups) {
    UNROLL
    for (int c = 0; c < width; c++) {
        const int8_t *next = x[c]->codes + 32 * groups;
        __asm__("" : "+r"(next)); /* or they share an index, which is slower */
        x[c] = (column)next;
    }
}

/* Where sums start in 16 bits, the multiplication that widens them can apply a sub-block's scale.
 * A whole block is then summed as integers. */
INLINE bool sums_integers(const block_format *format) {
    return !VEC_DOT_WIDE && activation_span(format) == SEGMENT && !format->sub_scales;
}

/* Comes before sub_scales, at the start of each four sub-blocks at least. */
INLINE void read_factors(const block_format *format, panel_reader *w, int sub) {
    if (sums_integers(format) && format->factors && sub % 4 == 0)
        w->factors = format->factors(w->block, sub / 4).scales;
}

/* With sums_integers, `scale` holds the bits of the sub-block's factor, twice in each lane. */
INLINE block_scales sub_scales(const block_format *format, const panel_reader *w, int sub) {
    if (sums_integers(format)) {
        if (!format->factors) return (block_scales){.scale = (vf32)(1 + (vi16){0})};
        return (block_scales){.scale = (vf32)widen_bytes(w->factors, sub % 4, sub % 4)};
    }
    /* A small block's are read late, so that they hold no register meanwhile. */
    const bool is_small = type_elements(format->type) == 32;
    block_scales scales =
        scales_of(format, w->block, is_small ? format->scales(w->block) : w->scales, sub);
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

/* Adds the product of four activations with each panel's codes. */
INLINE void multiply_word(variant v, const vu8 *codes, const int8_t *word, bool from_zero,
                          vi32 *dots) {
    const bool bytes = v.format->code_bits == 8;
    vi8 four = (vi8)vi32_load_splat(word);
    if (v.width > 1 && !bytes && !from_zero) return vi32_dot_codes_pair(dots, codes, four);
    UNROLL
    for (int p = 0; p < v.together; p++) {
        vi32 dot = bytes ? vi32_dot_bytes(dots[p], codes[p], four)
                         : vi32_dot_codes(dots[p], codes[p], four);
        /* Or the compiler regroups the sums, and runs out of registers. */
        VEC_OPAQUE(dot);
        dots[p] = dot;
    }
    /* Or it starts a sum in this register, and has to move that. */
    if (from_zero) VEC_OPAQUE(four);
}

/* The dot products of the run that starts at `start` of a group, in vi32_dot_codes' form. */
INLINE void multiply_run(variant v, const panel_reader *w, int first, const column *x, int width,
                         group_place place, int start, vi32 *dots) {
    const block_format *format = v.format;
    const int run = run_length(format);
    const ptrdiff_t shift = code_centre(format) ? shift_to_group(place) : 0;
    const ptrdiff_t seed = place.g * (32 / run - 1) + start / run;
    UNROLL
    for (int i = 0; i < width * v.together; i++)
        dots[i] = vi32_splat(
            code_centre(format) ? shifted(x[i / v.together], place, shift)->seeds[seed] : 0);
    UNROLL
    for (int step = start / 4; step < (start + run) / 4; step++) {
        /* Or the compiler saves the words whose other nibbles come now, when it could load them. */
        if (v.width > 1 && step == 4) __asm__ volatile("" ::: "memory");
        vu8 codes[MAX_TOGETHER];
        UNROLL
        for (int p = 0; p < v.together; p++) {
            vu8 made = v.width ? make_codes(format, w + p, first, step) : w[p].codes[step];
            /* Or the compiler loads them again for each column. */
            if (v.width > 1) VEC_OPAQUE(made);
            codes[p] = made;
        }
        const bool from_zero = !code_centre(format) && step == start / 4;
        UNROLL
        for (int c = 0; c < width; c++)
            multiply_word(v, codes, group_codes(x[c], place) + 4 * step, from_zero,
                          dots + c * v.together);
    }
}

/* `x` is shifted to the group. */
INLINE vf32 add_scaled(const block_format *format, vf32 sum, vi32 dot, block_scales scales,
                       column x) {
    if (activation_span(format) == SEGMENT) return vf32_fma(vf32_from_i32(dot), scales.scale, sum);
    sum = vf32_fma(vf32_from_i32(dot), scales.scale * *x->scales, sum);
    return format->has_offset ? vf32_fma(scales.offset, vf32_splat(*x->scaled_sums), sum) : sum;
}

/* Adds a group, which starts at element `first` of its block, to the sums of `width`
 * columns. With sums_integers, those hold the bits of integers. */
INLINE void multiply_columns(variant v, const panel_reader *w, int first, const column *x,
                             int width, group_place place, vf32 *sums) {
    const block_format *format = v.format;
    const int size = format->sub_block, run = run_length(format);
    vi32 whole[MAX_WIDTH * MAX_TOGETHER], dots[MAX_WIDTH * MAX_TOGETHER];
    UNROLL
    for (int start = 0; start < 32; start += run) {
        multiply_run(v, w, first, x, width, place, start, dots);
        /* Keeps the sums in memory, and the registers for the dot products. */
        if (VEC_REGISTERS < 32 && v.width > 1) __asm__ volatile("" ::: "memory");
        const ptrdiff_t shift = activation_span(format) == 32 ? shift_to_group(place) : 0;
        const int sub = (first + start) / size;
        block_scales scales[MAX_TOGETHER];
        UNROLL
        for (int p = 0; p < v.together; p++)
            scales[p] = goes_by_periods(v) ? (block_scales){.scale = w[p].listed[sub]}
                        : v.width          ? sub_scales(format, w + p, sub)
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
                sum = add_scaled(format, sum, whole[i], own,
                                 shifted(x[i / v.together], place, shift));
            }
            VEC_OPAQUE(sum);
            sums[i] = sum;
        }
    }
}

INLINE void multiply_group(variant v, panel_reader *w, int first, const column *x, int columns,
                           group_place place, vf32 *sums) {
    const block_format *format = v.format;
    const int size = format->sub_block;
    UNROLL
    for (int p = 0; p < v.together; p++) {
        /* Or the compiler saves the words that groups share, when it could load them again. */
        const char *at = w[p].block.at;
        if (format->factors) __asm__ volatile("" : "+r"(at));
        w[p].block.at = at;
        if (!goes_by_periods(v)) read_factors(format, w + p, first / size);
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
    if (v.width) return multiply_columns(v, w, first, x, v.width, place, sums);
    NO_UNROLL
    for (; columns >= 2; columns -= 2, x += 2, sums += 2 * v.together)
        multiply_columns(v, w, first, x, 2, place, sums);
    if (columns) multiply_columns(v, w, first, x, 1, place, sums);
}
