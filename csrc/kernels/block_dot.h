/* Products of block-type weights with 8-bit activations. A lane is a row of weights and four
 * activations are broadcast at a time, so no sum is ever folded across lanes.
 *
 * For few columns, see block_direct.h. With many, `expand` unpacks a strip of panels once, as
 * strip_form.h describes, and a tile of a few columns at a time runs over that. */
#pragma once

#include "kernels/activations.h"
#include "kernels/block_direct.h"

enum {
    STRIP_PANELS = VEC_REGISTERS >= 32 ? 3 : 2,
    TILE_COLUMNS = VEC_REGISTERS >= 32 ? 4 : 6,
    TILE_KINDS = 3,
    TILE_FETCHES = STRIP_PANELS * VEC_BYTES / 32,
};

/* The columns of each kind of tile. The last has TILE_COLUMNS. */
INLINE int tile_width(int kind) { return VEC_REGISTERS >= 32 ? 1 << kind : 2 * (kind + 1); }

/* The next strip's weights, which tiles fetch as they go: TILE_FETCHES times for each 32 elements,
 * `step` bytes apart. Fetched in bursts between tiles, they would stall the arithmetic. */
typedef struct {
    uintptr_t at;
    int64_t step;
} weights_ahead;

/* Both take elements [first, first + count), where `first` starts a segment. The first writes them
 * to a panel's place in the strip, and the second adds to totals[c * STRIP_PANELS + p]. */
typedef void strip_expander(const panel *weights, int64_t first, int64_t count, vu32 *place);
typedef void strip_kernel(const vu32 *strip, int64_t first, int64_t count, const column *x,
                          vf32 *totals, weights_ahead *next);

typedef struct {
    activation_format activations;
    int strip_vectors;  /* in 32 elements of an expanded strip */
    int direct_columns; /* the most that are faster without expanding */
    strip_expander *expand;
    strip_kernel *tile[TILE_KINDS];
} block_kernels;

block_kernels tile_kernels(int type) PER_TARGET(tile_kernels);

INLINE block_kernels kernels_for(int type) {
    block_kernels kernels = tile_kernels(type);
    kernels.direct_columns = direct_columns_for(type);
    return kernels;
}
