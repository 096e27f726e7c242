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

enum { POSITION_AXES = 4 };

/* Turns for each step along each of 1 or POSITION_AXES axes: a table padded like a rotation's. */
typedef struct {
    double *rates;
    int64_t stride;
    int axes;
} turn_rates;

/* Fills the tables for the angles at one position, which has a coordinate for each axis. */
void prepare_rotation(const rotation *r, const turn_rates *rates, const double *position,
                      float gain) PER_TARGET(prepare_rotation);

/* `y` may be `x`. */
void rotate(const rotation *r, const float *x, float *y) PER_TARGET(rotate);
