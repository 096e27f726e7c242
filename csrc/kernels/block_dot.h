/* Products of block-type weights with 8-bit activations. A lane is a row of weights and four
 * activations are broadcast at a time, so no sum is ever folded across lanes.
 *
 * For few columns, see block_direct.h. With many, `expand` unpacks a strip
 * of panels once, to a byte a code and float scales, and `tile` runs each few columns over that. */
#pragma once

#include "kernels/activations.h"
#include "kernels/block_direct.h"

enum {
    STRIP_PANELS = VEC_REGISTERS >= 32 ? 3 : 2,
    TILE_COLUMNS = 4,
};

typedef void strip_kernel(const vu32 *strip, int64_t count, const column *x, vf32 *totals);

/* `tile[i]` takes 2^i columns, and adds to totals[c * STRIP_PANELS + p]. */
typedef struct {
    activation_format activations;
    int strip_vectors;  /* in 32 elements of an expanded strip */
    int direct_columns; /* the most that are faster without expanding */
    /* Elements [first, first + count), where `first` starts a segment, to place p of the strip. */
    void (*expand)(const panel *weights, int64_t first, int64_t count, vu32 *strip_at_p);
    strip_kernel *tile[3];
} block_kernels;

block_kernels tile_kernels(int type) PER_TARGET(tile_kernels);

INLINE block_kernels kernels_for(int type) {
    block_kernels kernels = tile_kernels(type);
    kernels.direct_columns = direct_columns_for(type);
    return kernels;
}
