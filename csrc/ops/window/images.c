#include "ops/window/images.h"

#include "kernels/strided.h"

sim_tensor as_images(const sim_tensor *t, int axes, int64_t channels) {
    sim_tensor images = *t;
    images.rank = IMAGE_AXIS + 1;
    for (int axis = axes; axis < WINDOW_AXES; axis++) images.ne[axis] = 1, images.nb[axis] = 0;
    for (int i = 0; i < 2; i++) {
        images.ne[CHANNEL_AXIS + i] = t->ne[axes + i];
        images.nb[CHANNEL_AXIS + i] = t->nb[axes + i];
    }
    if (axes < WINDOW_AXES) return images;
    images.ne[CHANNEL_AXIS] = channels;
    images.ne[IMAGE_AXIS] = t->ne[axes] / max64(channels, 1);
    images.nb[IMAGE_AXIS] = channels * t->nb[axes];
    return images;
}

sim_status check_window(const sim_node *node, int axes, int rank, sim_error *error) {
    const sim_tensor *operands[] = {node->src[0], node->src[1], node->dst[0]};
    for (int i = 0; i < COUNT_OF(operands); i++) {
        const sim_tensor *t = operands[i];
        if (!t) continue;
        SUPPORT(type_is_float(t->type), "no window slides over %s", type_name(t->type));
        REQUIRE(tensor_count(t, rank) == 1, "an operand has more than %d axes", rank);
        for (int axis = 0; axis < t->rank; axis++)
            SUPPORT(t->ne[axis] <= INT32_MAX, "an axis has 2^31 elements or more");
    }
    for (int i = 0; i < WINDOW_PARAMS; i++)
        REQUIRE(node->params[i] >= (i < axes) && node->params[i] <= INT32_MAX,
                "strides must be positive, and no parameter negative or past 2^31");
    const double *kernel = node->params + KERNEL;
    SUPPORT(kernel[0] * fmax(kernel[1], 1) * fmax(kernel[2], 1) <= INT32_MAX,
            "the window has 2^31 elements or more");
    return SIM_OK;
}

window window_of(const sim_node *node, const sim_tensor *images, const int64_t *kernel,
                 const int64_t *out) {
    window w = {.taps = 1, .positions = 1};
    for (int i = 0; i < WINDOW_AXES; i++) {
        const double *params = node->params + i;
        w.axes[i] = (window_axis){.in = images->ne[i],
                                  .out = out[i],
                                  .kernel = kernel ? kernel[i] : max64((int64_t)params[KERNEL], 1),
                                  .stride = max64((int64_t)params[STRIDE], 1),
                                  .padding = (int64_t)params[PADDING],
                                  .dilation = max64((int64_t)params[DILATION], 1),
                                  .step = images->nb[i]};
        w.taps *= w.axes[i].kernel, w.positions *= out[i];
    }
    return w;
}

void store_tile(const sim_tensor *images, tile_place p, const float *rows, int64_t stride) {
    sim_tensor channel = first_channel(images);
    if (channel.rank == 1 && channel.type == TYPE_f32)
        return copy_strided(
            &(strided_copy){channel_at(images, p.image, p.channel) + p.first * channel.nb[0],
                            (const char *)rows, 4, .rank = 2,
                            .axes = {{p.channels, images->nb[CHANNEL_AXIS], 4 * stride},
                                     {p.count, channel.nb[0], 4}}});
    for (int64_t i = 0; i < p.channels; i++) {
        channel.data = channel_at(images, p.image, p.channel + i);
        write_floats(&channel, p.first, p.count, rows + i * stride);
    }
}
