/* A convolution as a matrix product, whose tasks read the patches as they need them. */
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
