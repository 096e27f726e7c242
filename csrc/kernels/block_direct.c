#include "kernels/block_direct.h"

#include "kernels/block_rows.h"
#include "kernels/direct_group.h"
#include "quant/formats.h"

enum {
    NEAR_FETCH = 1024, /* bytes, at least, by which prefetches run ahead of packed panels */
    FAR_FETCH = 2048,  /* and of the panel after one that is not packed */
};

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
            multiply_group(v, w, first, x, columns, (group_place){.g = done + i}, sums);
        }
    }
}

/* The same for several columns and blocks of 32, in a loop over those. */
INLINE void multiply_small_blocks(variant v, panel_reader *w, size_t groups, const column *starts,
                                  vf32 *sums) {
    const block_format *format = v.format;
    column x[MAX_WIDTH];
    UNROLL
    for (int c = 0; c < v.width; c++) x[c] = starts[c];
    NO_UNROLL
    for (size_t g = 0; g < groups; g++) {
        const block_reader like = panel_block(format, w->words, g);
        ptrdiff_t codes = like.at - w->words, lead = like.lead_at - w->words;
        __asm__("" : "+r"(codes), "+r"(lead));
        UNROLL
        for (int p = 0; p < v.together; p++) {
            fetch_group(format, w[p].ahead, g, 0);
            w[p].block = like;
            w[p].block.at = w[p].words + codes, w[p].block.lead_at = w[p].words + lead;
        }
        multiply_group(v, w, 0, x, v.width, (group_place){g, g}, sums);
        move_columns(x, v.width, 1);
    }
}

/* And for a type with a period. */
INLINE void multiply_periods(variant v, panel_reader *w, const column *starts, vf32 *sums) {
    const block_format *format = v.format;
    const int groups = format->period / 32;
    vf32 scales[MAX_TOGETHER][SEGMENT / 16];
    UNROLL
    for (int p = 0; p < v.together; p++) {
        w[p].block = panel_block(format, w[p].words, 0);
        w[p].scales = format->scales(w[p].block);
        w[p].listed = scales[p];
        UNROLL
        for (int sub = 0; sub < SEGMENT / format->sub_block; sub++) {
            read_factors(format, w + p, sub);
            scales[p][sub] = sub_scales(format, w + p, sub).scale;
        }
    }
    column x[MAX_WIDTH];
    UNROLL
    for (int c = 0; c < v.width; c++) x[c] = starts[c];
    NO_UNROLL
    for (size_t done = 0; done < SEGMENT_GROUPS; done += groups) {
        UNROLL
        for (int i = 0; i < groups; i++) {
            UNROLL
            for (int p = 0; p < v.together; p++) fetch_group(format, w[p].ahead, done, i);
            multiply_group(v, w, 32 * i, x, v.width, (group_place){done + i, done}, sums);
        }
        UNROLL
        for (int p = 0; p < v.together; p++) {
            w[p].block.at += format->period_bytes * LANES;
            w[p].listed += format->period / format->sub_block;
        }
        move_columns(x, v.width, groups);
    }
    UNROLL
    for (int p = 0; p < v.together; p++) w[p].block.at = w[p].words;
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
                widen_bytes(format->factors(w[p].block, i / 2).offsets, i % 2 * 2, i % 2 * 2 + 1);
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

INLINE void direct(const block_format *format, int width, const bundle *weights, int64_t count,
                   const column *starts, int given, vf32 *totals) {
    const bool has_room = width || VEC_REGISTERS >= 32;
    const variant v = {format, width, has_room && !format->group ? MAX_TOGETHER : 1};
    const int columns = width ? width : given;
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
            if (goes_by_periods(v))
                multiply_periods(v, w, x, sums);
            else if (width > 1)
                multiply_small_blocks(v, w, length / 32, x, sums);
            else
                multiply_groups(v, w, length / 32, x, columns, sums);
            finish_segment(v, w, x, columns, sums, totals + turn);
        }
    }
}

#define KERNEL(name, width)                                                                        \
    static void name##_direct_##width(const bundle *w, int64_t n, const column *x, int columns,    \
                                      vf32 *out) {                                                 \
        direct(&name##_format, width, w, n, x, columns, out);                                      \
    }
#define X(name, elements, bytes)                                                                   \
    KERNEL(name, 0) KERNEL(name, 1) KERNEL(name, 2) KERNEL(name, 3) KERNEL(name, 4) KERNEL(name, 5)
BLOCK_TYPES(X)
#undef X

/* A kernel for each width is fastest, but only small blocks and periods keep it short enough. */
INLINE bool has_widths(const block_format *format) {
    return type_elements(format->type) == 32 || format->period;
}

typedef void direct_kernel(const bundle *, int64_t, const column *, int, vf32 *);

/* In passes as even as they can be. */
INLINE void multiply_passes(direct_kernel *const *by_width, const bundle *weights, int64_t count,
                            const column *x, int columns, vf32 *totals) {
    if (columns <= MAX_WIDTH) return by_width[columns - 1](weights, count, x, columns, totals);
    for (int passes = ceil_div(columns, MAX_WIDTH); passes; passes--) {
        const int width = passes == 1 ? columns : columns / passes;
        by_width[width - 1](weights, count, x, width, totals);
        columns -= width, x += width, totals += width * BUNDLE_PANELS;
    }
}

void multiply_direct(int type, const bundle *weights, int64_t count, const column *x, int columns,
                     vf32 *totals) {
    if (columns == 1 && !weights->panels->packed &&
        multiply_along_rows(type, weights, count, *x, totals))
        return;
    switch (type) {
#define X(name, elements, bytes)                                                                   \
    case TYPE_##name:                                                                              \
        if (!has_widths(&name##_format))                                                           \
            return (columns == 1 ? name##_direct_1 : name##_direct_0)(weights, count, x, columns,  \
                                                                      totals);                     \
        return multiply_passes((direct_kernel *const[]){name##_direct_1, name##_direct_2,          \
                                                        name##_direct_3, name##_direct_4,          \
                                                        name##_direct_5},                          \
                               weights, count, x, columns, totals);
        BLOCK_TYPES(X)
#undef X
    }
}

/* Expanded weights are multiplied faster, but are read from memory in one stream. So it pays later
 * for a large type. */
INLINE int direct_columns(const block_format *format) {
    if (format->type == TYPE_q8_0 || (format->factors && format->code_bits > 5)) return 12;
    return format->factors || has_widths(format) ? 8 : MAX_WIDTH;
}

int direct_columns_for(int type) {
#define X(name, elements, bytes) type == TYPE_##name ? direct_columns(&name##_format):
    return BLOCK_TYPES(X) 0;
#undef X
}
