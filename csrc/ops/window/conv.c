/* CONV_2D and CONV_3D, and the transposed convolutions. */
#include "ops/ops.h"
#include "ops/window/convolve.h"

enum { WEIGHT, X };

static bool is_transposed(const sim_node *node) {
    return node->op == OP_conv_transpose_1d || node->op == OP_conv_transpose_2d;
}

static int axes_of(const sim_node *node) {
    return node->op == OP_conv_3d ? 3 : node->op == OP_conv_transpose_1d ? 1 : 2;
}

static convolution describe(const sim_node *node) {
    const int axes = axes_of(node);
    const int64_t channels = (int64_t)node->params[CHANNELS];
    convolution c = {.x = as_images(node->src[X], axes, channels),
                     .filters = as_images(node->src[WEIGHT], axes, channels)};
    if (is_transposed(node)) swap_axes(&c.filters, CHANNEL_AXIS, IMAGE_AXIS);
    c.out = as_images(node->dst[0], axes, c.filters.ne[IMAGE_AXIS]);
    c.w = window_of(node, &c.x, c.filters.ne, c.out.ne);
    return c;
}

static sim_status check(const sim_node *node, sim_error *error) {
    const sim_status status = check_window(node, axes_of(node), axes_of(node) == 1 ? 3 : 4, error);
    if (status || !tensor_count(node->dst[0], 0)) return status;
    const convolution c = describe(node);
    REQUIRE(c.filters.ne[CHANNEL_AXIS] == c.x.ne[CHANNEL_AXIS],
            "weight and x must have as many input channels");
    REQUIRE(c.out.ne[CHANNEL_AXIS] == c.filters.ne[IMAGE_AXIS] &&
                c.out.ne[IMAGE_AXIS] == c.x.ne[IMAGE_AXIS] &&
                tensor_count(&c.out, 0) == tensor_count(node->dst[0], 0),
            "the output must have a channel for each filter, for each image of x");
    return SIM_OK;
}

static size_t scratch_size(const sim_node *node, int threads) {
    const convolution c = describe(node);
    return convolution_scratch(&c, threads);
}

static sim_status run(const sim_node *node, run_context *context) {
    const convolution c = describe(node);
    convolve(&c, context);
    return SIM_OK;
}

static size_t transposed_scratch_size(const sim_node *node, int threads) {
    const convolution c = describe(node);
    return transposed_convolution_scratch(&c, threads);
}

static sim_status run_transposed(const sim_node *node, run_context *context) {
    const convolution c = describe(node);
    convolve_transposed(&c, context);
    return SIM_OK;
}

#define FILTERS .sources = {[WEIGHT] = "weight", [X] = "x"}, .check = check
#define DIRECT                                                                                     \
    FILTERS, .params = {SLIDING_PARAMS, [CHANNELS] = "channels"}, .scratch_size = scratch_size,    \
        .run = run
#define TRANSPOSED                                                                                 \
    FILTERS, .params = {STRIDE_AND_PADDING}, .scratch_size = transposed_scratch_size,              \
        .run = run_transposed
const op_spec op_conv_2d = {.name = "CONV_2D", DIRECT};
const op_spec op_conv_3d = {.name = "CONV_3D", DIRECT};
const op_spec op_conv_transpose_1d = {.name = "CONV_TRANSPOSE_1D", TRANSPOSED};
const op_spec op_conv_transpose_2d = {.name = "CONV_TRANSPOSE_2D", TRANSPOSED};
