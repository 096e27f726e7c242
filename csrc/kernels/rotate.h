/* Rotary position embedding of one head. */
#pragma once

#include "base.h"

/* With `neox`, one entry serves a pair, whose elements are `count` apart. Otherwise pairs are
 * neighbours and each element has an entry, the first of a pair turning backwards. */
typedef struct {
    float *cosines, *sines; /* padded to whole vectors */
    int64_t count;
    bool neox;
} rotation;

/* Fills the tables for angles of `position * rates[i]` turns. `rates` is padded likewise. */
void prepare_rotation(const rotation *r, const double *rates, double position, float gain)
    PER_TARGET(prepare_rotation);

/* `y` may be `x`. */
void rotate(const rotation *r, const float *x, float *y) PER_TARGET(rotate);
