/* A convolution as a matrix product, whose tasks read the patches as they need them. */
#pragma once

#include "ops/window/images.h"

/* Each is in the form of as_images. The "images" of `filters` are the output's channels. */
typedef struct {
    sim_tensor x, filters, out;
    window w;
    bool channels_first; /* `filters` is contiguous but for holding each tap's channels together */
} convolution;

/* All are for an output that is not empty. */
size_t convolution_scratch(const convolution *c, int threads) PER_TARGET(convolution_scratch);
void convolve(const convolution *c, run_context *context) PER_TARGET(convolve);

/* The same for the transposed convolution of one or two axes, which is several ordinary ones. */
size_t transposed_convolution_scratch(const convolution *c, int threads)
    PER_TARGET(transposed_convolution_scratch);
void convolve_transposed(const convolution *c, run_context *context)
    PER_TARGET(convolve_transposed);

/* Makes `t` describe a contiguous tensor of its shape, in scratch. */
INLINE void move_to_scratch(sim_tensor *t, scratch_layout *layout) {
    int64_t size = type_bytes(t->type);
    for (int i = 0; i < t->rank; size *= t->ne[i++]) t->nb[i] = size;
    t->data = scratch_take(layout, size);
}
