/* Combines all the taps of a small window in registers, for one vector of results after another. */
#pragma once

#include "simd/simd.h"

enum { MAX_STENCIL_TAPS = 64 };

typedef enum {
    WEIGHTED_SUM,
    SUM,
    MAXIMUM,
    LANE_WEIGHTED_SUM, /* each tap has a run of weights, one for each result */
} combining;

typedef struct {
    combining kind;
    float start;
    int taps;
    int64_t offsets[MAX_STENCIL_TAPS]; /* in floats */
    const float *weights[MAX_STENCIL_TAPS];
} stencil;

/* A maximum keeps NaN. */
INLINE vf32 combine(combining kind, vf32 so_far, vf32 v, vf32 weight) {
    if (kind == MAXIMUM) return vf32_select(v != v, v, vf32_max(v, so_far));
    return kind == SUM ? so_far + v : vf32_fma(v, weight, so_far);
}

/* Stores `count` vectors, in order. The steps from one to the next count floats. */
void apply_stencil(const stencil *s, const float *from, int64_t from_step, float *to,
                   int64_t to_step, int64_t count) PER_TARGET(apply_stencil);
