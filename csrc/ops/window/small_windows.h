/* CONV_2D_DW and the pools with a window of few taps, all of which are combined at once. */
#pragma once

#include "kernels/stencil.h"
#include "ops/window/images.h"

typedef struct {
    sim_tensor x, weight, out;
    window w;
    tiling tiles;
    combining kind;
    float start; /* also what lies outside x */
    bool counts_padding, has_aprons;
    thread_team *team;
} channel_job;

/* An apron is a padded f32 copy of all that a box of positions meets. This gives how many
 * positions a tile should have, up to `most`, or 0 where aprons do not suit the window. */
int64_t apron_positions(const window *w, int64_t most) PER_TARGET(apron_positions);
/* Writes a row of results for each channel, `stride` floats apart. */
void by_aprons(const channel_job *job, tile_place p, float *results, int64_t stride)
    PER_TARGET(by_aprons);

/* Does a whole CONV_2D_DW with channels across the lanes, if they are adjacent in memory. Gives
 * whether it did. */
bool convolve_across_channels(const channel_job *job) PER_TARGET(convolve_across_channels);
