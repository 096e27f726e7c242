/* What the window ops share: their parameters, and one form for images of one to three axes. */
#pragma once

#include "kernels/taps.h"
#include "ops/flat.h"
#include "runtime/op.h"

/* Each of the first four has a value for each axis of the window, innermost first. Of three axes,
 * ggml's tensors have no room for both channels and images, so CHANNELS tells them apart. */
enum {
    STRIDE,
    PADDING = STRIDE + WINDOW_AXES,
    DILATION = PADDING + WINDOW_AXES,
    KERNEL = DILATION + WINDOW_AXES,
    CHANNELS = KERNEL + WINDOW_AXES,
    WINDOW_PARAMS
};
#define STRIDE_AND_PADDING [STRIDE] = "stride", [PADDING] = "padding"
#define SLIDING_PARAMS STRIDE_AND_PADDING, [DILATION] = "dilation"

enum { CHANNEL_AXIS = WINDOW_AXES, IMAGE_AXIS };
enum { WIDE_WINDOW = 6 }; /* from this width on, one of its rows is worth a vector */

/* A tensor with `axes` window axes as [width, height, depth, channels, images]. With three, its
 * next axis is cut into `channels`. */
sim_tensor as_images(const sim_tensor *t, int axes, int64_t channels) PER_TARGET(as_images);

/* Every operand has a float type, sizes below 2^31 and at most `rank` axes, and the parameters of
 * `axes` axes are in range. No size of the output is wrong, as whatever lies outside is padding. */
sim_status check_window(const sim_node *node, int axes, int rank, sim_error *error)
    PER_TARGET(check_window);

/* `kernel` has the window's sizes, or is NULL where the parameters do. */
window window_of(const sim_node *node, const sim_tensor *images, const int64_t *kernel,
                 const int64_t *out) PER_TARGET(window_of);

INLINE char *channel_at(const sim_tensor *images, int64_t image, int64_t channel) {
    return (char *)images->data + image * images->nb[IMAGE_AXIS] +
           channel * images->nb[CHANNEL_AXIS];
}

/* The positions of the first channel, in as few axes as they allow. */
INLINE sim_tensor first_channel(const sim_tensor *images) {
    sim_tensor channel = *images;
    channel.rank = WINDOW_AXES;
    for (int axis = CHANNEL_AXIS; axis <= IMAGE_AXIS; axis++)
        channel.ne[axis] = 1, channel.nb[axis] = 0;
    return flattened(&channel);
}

/* Work cut into tiles of channels and positions, for each image. */
typedef struct {
    int64_t channels, positions; /* in a tile */
    int64_t all_channels, all_positions;
} tiling;

INLINE int64_t tile_count(const tiling *t, int64_t images) {
    return ceil_div(t->all_channels, t->channels) * ceil_div(t->all_positions, t->positions) *
           images;
}

typedef struct {
    int64_t image, channel, channels, first, count;
} tile_place;

INLINE tile_place place_of(const tiling *t, int64_t task) {
    const int64_t channel = take_digit(&task, ceil_div(t->all_channels, t->channels)) * t->channels;
    const int64_t first =
        take_digit(&task, ceil_div(t->all_positions, t->positions)) * t->positions;
    return (tile_place){task, channel, min64(t->channels, t->all_channels - channel), first,
                        min64(t->positions, t->all_positions - first)};
}

INLINE window_tile tile_at(const sim_tensor *images, tile_place p) {
    return (window_tile){channel_at(images, p.image, p.channel),
                         images->type,
                         p.channels,
                         images->nb[CHANNEL_AXIS],
                         p.first,
                         p.count};
}

/* Writes a row for each channel, `stride` floats apart. */
void store_tile(const sim_tensor *images, tile_place p, const float *rows, int64_t stride)
    PER_TARGET(store_tile);
