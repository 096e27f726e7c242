#include "kernels/block_dot.h"

#include "quant/formats.h"

enum { MAX_SUMS = STRIP_PANELS * TILE_COLUMNS, FETCH_DISTANCE = 8192 };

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
    const int bytes = type_bytes(format->type), per_block = type_elements(format->type) / 32;
    const bool one_block = per_block == SEGMENT_GROUPS;
    /* Small blocks are taken so many at a time that each starts at a known byte of a word. */
    const int blocks = one_block ? 1 : bytes % 2 ? 4 : bytes % 4 ? 2 : 1;
    const int together = one_block && format->group ? 1 : blocks * per_block;
    vu8 codes[8];
    weight_group w = {.block = {.at = words, .across_rows = true}, .codes = codes};
    if (one_block) w.scales = format->scales(w.block);
    NO_UNROLL
    for (int done = 0; done < groups; done += together) {
        UNROLL
        for (int i = 0; i < together; i++) {
            w.first = 32 * (together < per_block ? done : i % per_block);
            if (!one_block && !w.first) {
                if (i && done + i == groups) return;
                w.block.phase = i / per_block * bytes;
                w.scales = format->scales(w.block);
            }
            if (format->group) format->group(w.block, w.first / 32, codes);
            if (columns) fetch_group(format, words, ahead, done + i);
            if (columns)
                multiply_group(format, w, 1, columns, x, g + done + i, sums);
            else
                expand_group(format, w, strip + (g + done + i) * strip_vectors(format));
        }
        if (!one_block) w.block.at += blocks * bytes * LANES;
    }
}

INLINE int segment_length(const block_format *format, int64_t left) {
    return type_elements(format->type) == SEGMENT ? SEGMENT : min64(SEGMENT, left);
}

INLINE int direct_columns(const block_format *format) {
    return format->one_direct_column ? 1 : DIRECT_COLUMNS;
}

INLINE void direct(const block_format *format, int columns, const panel *weights, int64_t count,
                   const column *x, vf32 *totals) {
    if (columns > direct_columns(format)) return;
    segment_buffer buffer;
    /* Rows that are not packed are all read at once, so it is the next panel that must be fetched.
     */
    const char *ahead =
        weights->data +
        max64(FETCH_DISTANCE, weights->packed ? 0 : LANES * weights->stride + FETCH_DISTANCE / 4);
    for (int64_t first = 0; first < count;
         first += SEGMENT, ahead += segment_words(format->type, SEGMENT) * VEC_BYTES) {
        const int length = segment_length(format, count - first);
        const char *words = panel_segment(weights, format->type, first, length, &buffer, ahead);
        vf32 sums[MAX_SUMS];
        UNROLL
        for (int c = 0; c < columns; c++) sums[c] = (vf32){0};
        unpack_segment(format, words, first / 32, length / 32, columns, x, sums, NULL, ahead);
        add_segment(format, 1, columns, x, first / 32, sums, totals);
    }
}

INLINE void expand(const block_format *format, const panel *weights, int64_t first, int64_t count,
                   vu32 *strip) {
    segment_buffer buffer;
    for (int64_t done = 0; done < count; done += SEGMENT) {
        const int length = segment_length(format, count - done);
        const char *words =
            panel_segment(weights, format->type, first + done, length, &buffer, NULL);
        unpack_segment(format, words, done / 32, length / 32, 0, NULL, NULL, strip, NULL);
    }
}

INLINE void tile(const block_format *format, int columns, const vu32 *strip, int64_t count,
                 const column *x, vf32 *totals) {
    const int64_t groups = count / 32;
    const int64_t span = type_elements(format->type) == SEGMENT ? SEGMENT_GROUPS : groups;
    for (int64_t first = 0; first < groups; first += span) {
        vf32 sums[MAX_SUMS];
        UNROLL
        for (int i = 0; i < columns * STRIP_PANELS; i++) sums[i] = (vf32){0};
        NO_UNROLL
        for (int64_t g = first; g < first + span; g++, strip += strip_vectors(format))
            multiply_group(format, (weight_group){.expanded = true, .strip = strip}, STRIP_PANELS,
                           columns, x, g, sums);
        add_segment(format, STRIP_PANELS, columns, x, first, sums, totals);
    }
}

#define DIRECT(name, columns)                                                                      \
    static void name##_direct_##columns(const panel *w, int64_t n, const column *x, vf32 *out) {   \
        direct(&name##_format, columns, w, n, x, out);                                             \
    }
#define TILE(name, columns)                                                                        \
    static void name##_tile_##columns(const vu32 *w, int64_t n, const column *x, vf32 *out) {      \
        tile(&name##_format, columns, w, n, x, out);                                               \
    }
#define X(name, elements, bytes)                                                                   \
    DIRECT(name, 1)                                                                                \
    DIRECT(name, 2)                                                                                \
    DIRECT(name, 4)                                                                                \
    DIRECT(name, 8)                                                                                \
    TILE(name, 1)                                                                                  \
    TILE(name, 2)                                                                                  \
    TILE(name, 4)                                                                                  \
    static void name##_expand(const panel *w, int64_t first, int64_t n, vu32 *strip) {             \
        expand(&name##_format, w, first, n, strip);                                                \
    }
BLOCK_TYPES(X)
#undef X

/* Whether two types' expanded strips are multiplied alike. */
INLINE bool share_tiles(const block_format *a, const block_format *b) {
    return dot_kind_of(a) == dot_kind_of(b) && !code_centre(a) == !code_centre(b) &&
           a->sub_block == b->sub_block && a->has_offset == b->has_offset &&
           activation_span(a) == activation_span(b);
}

/* Gives the tiles of the first such type, so that the others' are never compiled. */
INLINE block_kernels with_tiles(const block_format *format, block_kernels kernels) {
#define X(name, elements, bytes)                                                                   \
    if (share_tiles(format, &name##_format)) {                                                     \
        kernels.tile[0] = name##_tile_1, kernels.tile[1] = name##_tile_2,                          \
        kernels.tile[2] = name##_tile_4;                                                           \
        return kernels;                                                                            \
    }
    BLOCK_TYPES(X)
#undef X
    __builtin_trap();
}

block_kernels kernels_for(int type) {
    switch (type) {
#define X(name, elements, bytes)                                                                   \
    case TYPE_##name:                                                                              \
        return with_tiles(&name##_format, (block_kernels){                                         \
                                              .activations = activations_for(&name##_format),      \
                                              .strip_vectors = strip_vectors(&name##_format),      \
                                              .direct_columns = direct_columns(&name##_format),    \
                                              .direct = {name##_direct_1, name##_direct_2,         \
                                                         name##_direct_4, name##_direct_8},        \
                                              .expand = name##_expand,                             \
                                          });
        BLOCK_TYPES(X)
#undef X
    default:
        __builtin_trap();
    }
}
