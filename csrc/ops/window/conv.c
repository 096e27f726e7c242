/* CONV_2D and CONV_3D, and the transposed convolutions, which are several ordinary ones. */
#include "ops/movement/arrange.h"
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

static int64_t phases_of(const window *w) {
    int64_t phases = 1;
    for (int i = 0; i < WINDOW_AXES; i++) phases *= min64(w->axes[i].stride, w->axes[i].kernel);
    return phases;
}

/* Element q * stride + r - padding of a transposed convolution takes only the taps j * stride + r,
 * from elements q - j. So for each phase r it is a convolution. Gives whether that has an output.
 */
static bool phase_of(const convolution *whole, int64_t phase, convolution *c) {
    *c = *whole;
    c->w.taps = c->w.positions = 1;
    for (int i = 0; i < WINDOW_AXES; i++) {
        window_axis *a = &c->w.axes[i];
        const int64_t stride = a->stride, r = take_digit(&phase, min64(stride, a->kernel));
        const int64_t q = ceil_div(max64(a->padding - r, 0), stride),
                      first = q * stride + r - a->padding;
        if (first >= a->out) return false;
        c->w.taps *= c->filters.ne[i] = a->kernel = ceil_div(a->kernel - r, stride);
        c->w.positions *= c->out.ne[i] = a->out = ceil_div(a->out - first, stride);
        a->stride = 1, a->dilation = -1, a->padding = -q;
        /* There are no addresses yet while scratch is sized. */
        c->filters.data = (void *)((uintptr_t)c->filters.data + r * c->filters.nb[i]);
        c->out.data = (void *)((uintptr_t)c->out.data + first * c->out.nb[i]);
        c->filters.nb[i] *= a->kernel > 1 ? stride : 1, c->out.nb[i] *= a->out > 1 ? stride : 1;
    }
    return true;
}

static size_t transposed_scratch_size(const sim_node *node, int threads) {
    const convolution whole = describe(node);
    convolution c;
    size_t most = 0;
    for (int64_t phase = 0; phase < phases_of(&whole.w); phase++)
        if (phase_of(&whole, phase, &c)) most = max64(most, convolution_scratch(&c, threads));
    return most;
}

static sim_status run_transposed(const sim_node *node, run_context *context) {
    const convolution whole = describe(node);
    convolution c;
    bool gaps = false;
    for (int i = 0; i < WINDOW_AXES; i++) gaps |= whole.w.axes[i].stride > whole.w.axes[i].kernel;
    if (gaps) fill_tensor(&context->team, &whole.out, 0);
    for (int64_t phase = 0; phase < phases_of(&whole.w) && !context->team.stopped; phase++)
        if (phase_of(&whole, phase, &c)) convolve(&c, context);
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
