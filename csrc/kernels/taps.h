/* Windows that slide over up to three axes. A tap is one element of the window, and a position is
 * one place of it; both are counted innermost axis first. */
#pragma once

#include "kernels/convert.h"

enum { WINDOW_AXES = 3 };

/* At position o, tap k meets element o * stride + k * dilation - padding, if there is one. */
typedef struct {
    int64_t in, out, kernel;
    int64_t stride, padding, dilation; /* only the stride must be positive */
    int64_t step;                      /* bytes between elements */
} window_axis;

typedef struct {
    window_axis axes[WINDOW_AXES];
    int64_t taps, positions;
} window;

typedef struct {
    int64_t first, count;
} coverage;

/* The elements of an axis that a window without dilation covers at a position. */
INLINE coverage covered(const window_axis *a, int64_t position) {
    const int64_t start = position * a->stride - a->padding, first = max64(start, 0);
    return (coverage){first, max64(min64(start + a->kernel, a->in) - first, 0)};
}

/* Some channels of an image, and a range of positions. */
typedef struct {
    const char *data;
    int type;
    int64_t channels, channel_step;
    int64_t first, count;
} window_tile;

/* The floats that a row of `count` positions takes, since rows are written in whole vectors. */
INLINE int64_t tap_row_size(int64_t count) { return round_up(count, LANES) + LANES; }

/* Writes a row for each channel, `stride` floats apart: what one tap meets, or else `outside`. */
void read_tap(const window *w, const window_tile *tile, int64_t tap, float outside, float *to,
              int64_t stride) PER_TARGET(read_tap);

/* A patch has a term for each tap of each channel, numbered channel * taps + tap. This writes a
 * row for each of `count` terms from `first`, with zeros outside. */
INLINE void read_patches(const window *w, window_tile tile, int64_t first, int64_t count, float *to,
                         int64_t stride) {
    const char *data = tile.data;
    for (int64_t i = 0; i < min64(count, w->taps); i++) {
        tile.data = data + (first + i) / w->taps * tile.channel_step;
        tile.channels = ceil_div(count - i, w->taps);
        read_tap(w, &tile, (first + i) % w->taps, 0, to + i * stride, w->taps * stride);
    }
}
