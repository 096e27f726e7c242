/* Block-type products with many columns: a strip is expanded once, and each tile of columns runs
 * over it. */
#include "kernels/block_groups.h"

INLINE void expand(const block_format *format, const panel *weights, int64_t first, int64_t count,
                   vu32 *strip) {
    segment_buffer buffer;
    for (int64_t done = 0; done < count; done += SEGMENT) {
        const int length = segment_length(format, count - done);
        const char *words = panel_segment(weights, format->type, first + done, length, &buffer);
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

#define TILE(name, columns)                                                                        \
    static void name##_tile_##columns(const vu32 *w, int64_t n, const column *x, vf32 *out) {      \
        tile(&name##_format, columns, w, n, x, out);                                               \
    }
#define X(name, elements, bytes)                                                                   \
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
    return run_length(a) == run_length(b) && (a->code_bits == 8) == (b->code_bits == 8) &&
           !code_centre(a) == !code_centre(b) && a->sub_block == b->sub_block &&
           a->has_offset == b->has_offset && activation_span(a) == activation_span(b);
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

block_kernels tile_kernels(int type) {
    switch (type) {
#define X(name, elements, bytes)                                                                   \
    case TYPE_##name:                                                                              \
        return with_tiles(&name##_format, (block_kernels){                                         \
                                              .activations = activations_for(&name##_format),      \
                                              .strip_vectors = strip_vectors(&name##_format),      \
                                              .expand = name##_expand,                             \
                                          });
        BLOCK_TYPES(X)
#undef X
    default:
        __builtin_trap();
    }
}
