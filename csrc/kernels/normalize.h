/* RMS and layer normalisation of one row. */
#pragma once

#include "base.h"

/* y = (x - mean) / sqrt(variance + eps) * weights. The mean counts as 0 unless `centred`, and
 * `weights` may be NULL. `y` may be `x`. */
void normalize_row(const float *x, const float *weights, float *y, int64_t count, bool centred,
                   float eps) PER_TARGET(normalize_row);
