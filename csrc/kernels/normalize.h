/* The norms of a row: its moments, from them a shift and a factor, and then the result. */
#pragma once

#include "base.h"

typedef enum {
    BY_RMS,       /* x / sqrt(mean(x^2) + eps) */
    BY_DEVIATION, /* the same for x - mean(x) */
    BY_LENGTH     /* x / max(sqrt(sum(x^2)), eps) */
} norm_kind;

typedef struct {
    norm_kind kind;
    float eps;
} norm_form;

/* `squares` sums the squared distances from `centre`, which is the mean or else 0. */
typedef struct {
    double count, centre, squares;
} moments;

moments moments_of(norm_form form, const float *x, int64_t count) PER_TARGET(moments_of);

/* The moments of two parts of a row together. */
INLINE moments joined_moments(moments a, moments b) {
    const double count = a.count + b.count, gap = b.centre - a.centre, share = b.count / count;
    return (moments){count, a.centre + gap * share,
                     a.squares + b.squares + gap * gap * a.count * share};
}

/* Normalises part of a row that has these moments, and multiplies it by `weights` unless they are
 * NULL. `y` may be `x`. */
void normalize_part(norm_form form, const moments *row, const float *x, const float *weights,
                    float *y, int64_t count) PER_TARGET(normalize_part);

/* Both steps, for a whole row. */
void normalize_row(norm_form form, const float *x, const float *weights, float *y, int64_t count)
    PER_TARGET(normalize_row);
