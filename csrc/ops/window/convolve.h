/* A convolution as matrix products. A task reads the patches of a few positions, which stay in
 * cache while some or all of the filters multiply them. */
#pragma once

#include "ops/window/images.h"

/* Each is in the form of as_images. The "images" of `filters` are the output's channels. */
typedef struct {
    sim_tensor x, filters, out;
    window w;
} convolution;

/* Both are for an output that is not empty. */
size_t convolution_scratch(const convolution *c, int threads) PER_TARGET(convolution_scratch);
void convolve(const convolution *c, run_context *context) PER_TARGET(convolve);
