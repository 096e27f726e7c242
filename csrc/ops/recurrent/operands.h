/* What the family's ops ask of their operands, and how much work makes a piece. */
#pragma once

#include "runtime/op.h"

enum { PIECE_FLOATS = 16384 };

INLINE int64_t items_per_piece(int64_t floats_per_item) {
    return max64(1, PIECE_FLOATS / max64(1, floats_per_item));
}

INLINE bool has_shape(const sim_tensor *t, int64_t ne0, int64_t ne1, int64_t ne2, int64_t ne3) {
    const sim_tensor shape = {.ne = {ne0, ne1, ne2, ne3, 1, 1, 1, 1}};
    return same_shape(t, &shape, 0);
}

INLINE bool is_float_rows(const sim_tensor *t) {
    return !t || (t->type == TYPE_f32 && rows_are_dense(t));
}

/* Of the outputs and the first `sources` sources. */
INLINE bool all_float_rows(const sim_node *node, int sources) {
    for (int i = 0; i < sources; i++)
        if (!is_float_rows(node->src[i])) return false;
    return is_float_rows(node->dst[0]) && is_float_rows(node->dst[1]);
}

#define SUPPORT_FLOAT_ROWS(sources)                                                                \
    SUPPORT(all_float_rows(node, sources), "each operand must be f32, with contiguous rows")

/* The row of `t` at these positions of its next three axes. */
INLINE char *row_at(const sim_tensor *t, int64_t i1, int64_t i2, int64_t i3) {
    return (char *)t->data + i1 * t->nb[1] + i2 * t->nb[2] + i3 * t->nb[3];
}
