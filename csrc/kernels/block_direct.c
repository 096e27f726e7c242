#include "kernels/block_direct.h"

#include "quant/formats.h"

enum {
    MAX_TOGETHER = 2,
    NEAR_FETCH = 1024, /* bytes, at least, by which prefetches run ahead of packed panels */
    FAR_FETCH = 2048,  /* and of the panel after one that is not packed */
};

/* What a kernel is compiled for. With one column, each vector of codes is used as it is made. With
 * more, a group's codes wait in registers while the columns pass, whose sums are then in memory. */
typedef struct {
    const block_format *format;
    bool one_column;
    int together; /* panels that share each broadcast of activations */
} variant;

/* Where a panel is being read. */
typedef struct {
    const char *words, *ahead;
    block_reader block;
    block_scales scales;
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
        const vu32 four = format->factors(w->block, sub / 4).scales;
        return (block_scales){.scale = (vf32)two_factors(four, sub % 4, sub % 4)};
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
INLINE void multiply_run(variant v, const panel_reader *w, int first, column_group x, int start,
                         vi32 *dots) {
    const block_format *format = v.format;
    const int run = run_length(format);
    UNROLL
    for (int p = 0; p < v.together; p++)
        dots[p] = vi32_splat(code_centre(format) ? x.seeds[start / run] : 0);
    UNROLL
    for (int step = start / 4; step < (start + run) / 4; step++) {
        const vi8 four = (vi8)vi32_load_splat(x.codes + 4 * step);
        UNROLL
        for (int p = 0; p < v.together; p++) {
            const vu8 codes =
                v.one_column ? make_codes(format, w + p, first, step) : w[p].codes[step];
            vi32 dot = format->code_bits == 8 ? vi32_dot_bytes(dots[p], codes, four)
                                              : vi32_dot_codes(dots[p], codes, four);
            /* Or the compiler regroups the sums, and runs out of registers. */
            VEC_OPAQUE(dot);
            dots[p] = dot;
        }
    }
}

/* Adds a group, which starts at element `first` of its block, to one column's sums. */
INLINE void multiply_column(variant v, const panel_reader *w, int first, column_group x,
                            vf32 *sums) {
    const block_format *format = v.format;
    const int size = format->sub_block, run = run_length(format);
    UNROLL
    for (int sub = 0; sub < 32 / size; sub++) {
        vi32 whole[MAX_TOGETHER] = {0}, dots[MAX_TOGETHER];
        block_scales scales[MAX_TOGETHER];
        UNROLL
        for (int start = sub * size; start < (sub + 1) * size; start += run) {
            multiply_run(v, w, first, x, start, dots);
            UNROLL
            for (int p = 0; p < v.together; p++) {
                scales[p] =
                    v.one_column ? sub_scales(format, w + p, first / size + sub) : w[p].subs[sub];
                if (sums_integers(format))
                    sums[p] =
                        (vf32)vi32_dot_i16((vi32)sums[p], (vi16)dots[p], (vi16)scales[p].scale);
                else
                    whole[p] += format->code_bits == 8 ? dots[p] : vi32_dot_total(dots[p]);
            }
        }
        UNROLL
        for (int p = 0; p < v.together; p++) {
            vf32 sum = sums[p];
            if (!sums_integers(format)) {
                const bool own_scale = activation_span(format) == 32;
                sum = vf32_fma(vf32_from_i32(whole[p]),
                               own_scale ? scales[p].scale * *x.scale : scales[p].scale, sum);
                if (own_scale && format->has_offset)
                    sum = vf32_fma(scales[p].offset, vf32_splat(*x.scaled_sum), sum);
            }
            VEC_OPAQUE(sum);
            sums[p] = sum;
        }
    }
}

INLINE void multiply_group(variant v, panel_reader *w, int first, const column *x, int columns,
                           size_t g, vf32 *sums) {
    const block_format *format = v.format;
    UNROLL
    for (int p = 0; p < v.together; p++) {
        if (format->group) format->group(w[p].block, first / 32, w[p].codes);
        if (v.one_column) continue;
        UNROLL
        for (int step = 0; step < 8; step++) {
            vu8 codes = make_codes(format, w + p, first, step);
            VEC_OPAQUE(codes);
            w[p].codes[step] = codes;
        }
        UNROLL
        for (int sub = 0; sub < 32 / format->sub_block; sub++)
            w[p].subs[sub] = sub_scales(format, w + p, first / format->sub_block + sub);
    }
    if (v.one_column) return multiply_column(v, w, first, group_of(format, *x, g), sums);
    NO_UNROLL
    for (const column *end = x + columns; x != end; x++, sums += v.together) {
        vf32 held[MAX_TOGETHER];
        UNROLL
        for (int p = 0; p < v.together; p++) held[p] = sums[p];
        multiply_column(v, w, first, group_of(format, *x, g), held);
        UNROLL
        for (int p = 0; p < v.together; p++) sums[p] = held[p];
    }
}

/* Fetches as many bytes of later weights as group i of those from `done` on has. Spread out like
 * this, prefetches never queue up and stall the arithmetic. */
INLINE void fetch_group(const block_format *format, const char *ahead, size_t done, int i) {
    const int size = segment_words(format->type, SEGMENT) * VEC_BYTES / SEGMENT_GROUPS;
    UNROLL
    for (int offset = round_up(i * size, CACHE_LINE); offset < (i + 1) * size; offset += CACHE_LINE)
        __builtin_prefetch(ahead + done * size + offset);
}

INLINE void multiply_groups(variant v, panel_reader *w, size_t groups, const column *x, int columns,
                            vf32 *sums) {
    const block_format *format = v.format;
    const int per_block = type_elements(format->type) / 32;
    const bool one_block = per_block == SEGMENT_GROUPS;
    /* So many groups are unrolled that every shift and mask is a constant. */
    const int unrolled = format->group ? 1
                         : one_block   ? per_block
                                       : blocks_per_lead(format) * per_block;
    book_indices indices[SEGMENT_GROUPS]; /* such types go a panel at a time */
    UNROLL
    for (int p = 0; p < v.together; p++) {
        w[p].block = panel_block(format, w[p].words, 0);
        if (one_block) w[p].scales = format->scales(w[p].block);
        read_indices(format, &w[p].block, indices);
    }
    NO_UNROLL
    for (size_t done = 0; done < groups; done += unrolled) {
        UNROLL
        for (int i = 0; i < unrolled; i++) {
            const int first = 32 * (format->group ? (int)done : i % per_block);
            if (!one_block && i && !first && done + i == groups) return;
            UNROLL
            for (int p = 0; p < v.together; p++) {
                fetch_group(format, w[p].ahead, done, i);
                if (one_block || first) continue;
                const size_t before = done * (type_bytes(format->type) * LANES / per_block);
                w[p].block = panel_block(format, w[p].words + before, i / per_block);
                w[p].scales = format->scales(w[p].block);
            }
            multiply_group(v, w, first, x, columns, done + i, sums);
        }
    }
}

/* Applies what a whole segment shares, moves the sums to the totals and clears them. */
INLINE void finish_segment(variant v, const panel_reader *w, const column *x, int columns,
                           vf32 *sums, vf32 *totals) {
    const block_format *format = v.format;
    const bool one_scale = activation_span(format) == SEGMENT;
    const int pairs = one_scale && format->has_offset ? SEGMENT / format->sub_block / 2 : 0;
    UNROLL
    for (int p = 0; p < v.together; p++) {
        vi16 offsets[SEGMENT / 32];
        UNROLL
        for (int i = 0; i < pairs; i++)
            offsets[i] =
                two_factors(format->factors(w[p].block, i / 2).offsets, i % 2 * 2, i % 2 * 2 + 1);
        NO_UNROLL
        for (int c = 0; c < columns; c++) {
            vf32 sum = sums[c * v.together + p], *total = totals + c * BUNDLE_PANELS + p;
            sums[c * v.together + p] = (vf32){0};
            if (sums_integers(format)) sum = vf32_from_i32((vi32)sum) * w[p].scales.scale;
            vi32 offset = {0};
            UNROLL
            for (int i = 0; i < pairs; i++)
                offset =
                    vi32_dot_i16(offset, offsets[i], (vi16)vi32_load_splat(x[c]->sums + 2 * i));
            if (pairs) sum = vf32_fma(vf32_from_i32(offset), w[p].scales.offset, sum);
            *total = one_scale ? vf32_fma(sum, vf32_splat(x[c]->scales[0]), *total) : *total + sum;
        }
    }
}

INLINE void direct(const block_format *format, bool one_column, const bundle *weights,
                   int64_t count, const column *starts, int given, vf32 *totals) {
    const bool has_room = one_column || VEC_REGISTERS >= 32;
    const variant v = {format, one_column, has_room && !format->group ? MAX_TOGETHER : 1};
    const int columns = one_column ? 1 : given;
    const int64_t size = segment_words(format->type, SEGMENT) * VEC_BYTES;
    /* Rows that are not packed are all read at once, so it is the next panel that is fetched. */
    const panel *like = weights->panels;
    const int64_t distance =
        like->packed ? max64(NEAR_FETCH, size) : LANES * like->stride + FAR_FETCH;
    segment_buffer buffers[MAX_TOGETHER];
    column x[DIRECT_COLUMNS];
    vf32 sums[DIRECT_COLUMNS * MAX_TOGETHER];
    for (int i = 0; i < columns * v.together; i++) sums[i] = (vf32){0};
    for (size_t segment = 0; segment * SEGMENT < (size_t)count; segment++) {
        const int64_t first = segment * SEGMENT;
        const int length =
            type_elements(format->type) == SEGMENT ? SEGMENT : min64(SEGMENT, count - first);
        NO_UNROLL
        for (int c = 0; c < columns; c++)
            x[c] = segment_at(activations_for(format), starts[c], segment);
        NO_UNROLL
        for (int turn = 0; turn < weights->count; turn += v.together) {
            panel_reader w[MAX_TOGETHER];
            UNROLL
            for (int p = 0; p < v.together; p++) {
                const panel *from = weights->panels + turn + p;
                w[p].words = panel_segment(from, format->type, first, length, buffers + p);
                w[p].ahead = from->data + segment * size + distance;
            }
            multiply_groups(v, w, length / 32, x, columns, sums);
            finish_segment(v, w, x, columns, sums, totals + turn);
        }
    }
}

#define KERNEL(name, kind, one_column)                                                             \
    static void name##_##kind(const bundle *w, int64_t n, const column *x, int columns,            \
                              vf32 *out) {                                                         \
        direct(&name##_format, one_column, w, n, x, columns, out);                                 \
    }
#define X(name, elements, bytes) KERNEL(name, one, true) KERNEL(name, few, false)
BLOCK_TYPES(X)
#undef X

direct_kernel *direct_kernel_for(int type, int columns) {
#define X(name, elements, bytes) [TYPE_##name] = {name##_one, name##_few},
    static direct_kernel *const kernels[TYPE_COUNT][2] = {BLOCK_TYPES(X)};
#undef X
    return kernels[type][columns > 1];
}

int direct_columns_for(int type) {
    (void)type;
    return 8;
}
