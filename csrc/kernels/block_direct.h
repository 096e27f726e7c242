/* Block-type products with few columns: a panel is unpacked as it is multiplied. */
#pragma once

#include "kernels/activations.h"
#include "kernels/panel.h"

enum {
    /* Panels that are multiplied in turns, a segment at a time. Where they lie far apart, the CPU
     * prefetches each by itself, and a core reads memory half as fast again. */
    BUNDLE_PANELS = 4,
    DIRECT_COLUMNS = 16,
};

typedef const activation_segment *column;

typedef struct {
    panel panels[BUNDLE_PANELS];
    int count; /* any others must be readable too, and their totals mean nothing */
} bundle;

/* Adds the product of `count` elements of panel p and column c to totals[c * BUNDLE_PANELS + p]. */
void multiply_direct(int type, const bundle *weights, int64_t count, const column *x, int columns,
                     vf32 *totals) PER_TARGET(multiply_direct);

/* The most columns for which that beats expanding the weights. */
int direct_columns_for(int type) PER_TARGET(direct_columns_for);
