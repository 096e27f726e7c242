/* Block-type products with few columns: a panel is unpacked as it is multiplied. */
#include "kernels/block_groups.h"

enum { FETCH_DISTANCE = 8192 };

INLINE int direct_columns(const block_format *format) { return format->group ? 1 : DIRECT_COLUMNS; }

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
        const char *words = panel_segment(weights, format->type, first, length, &buffer);
        vf32 sums[MAX_SUMS];
        UNROLL
        for (int c = 0; c < columns; c++) sums[c] = (vf32){0};
        unpack_segment(format, words, first / 32, length / 32, columns, x, sums, NULL, ahead);
        add_segment(format, 1, columns, x, first / 32, sums, totals);
    }
}

#define DIRECT(name, columns)                                                                      \
    static void name##_direct_##columns(const panel *w, int64_t n, const column *x, vf32 *out) {   \
        direct(&name##_format, columns, w, n, x, out);                                             \
    }
#define X(name, elements, bytes) DIRECT(name, 1) DIRECT(name, 2) DIRECT(name, 4) DIRECT(name, 8)
BLOCK_TYPES(X)
#undef X

void add_direct_kernels(int type, block_kernels *kernels) {
    switch (type) {
#define X(name, elements, bytes)                                                                   \
    case TYPE_##name:                                                                              \
        kernels->direct_columns = direct_columns(&name##_format);                                  \
        kernels->direct[0] = name##_direct_1, kernels->direct[1] = name##_direct_2;                \
        kernels->direct[2] = name##_direct_4, kernels->direct[3] = name##_direct_8;                \
        return;
        BLOCK_TYPES(X)
#undef X
    default:
        __builtin_trap();
    }
}
