#include "kernels/normalize.h"

#include "kernels/rows.h"

enum { CHAINS = 4 };

/* The mean of x - centre, or of its square. */
INLINE float mean_of(bool squared, const float *x, int64_t count, float centre) {
    vf32 sums[CHAINS] = {0};
    int64_t i = 0;
    for (; i + CHAINS * LANES <= count; i += CHAINS * LANES) {
        UNROLL
        for (int c = 0; c < CHAINS; c++) {
            const vf32 v = vf32_load(x + i + c * LANES) - centre;
            sums[c] = squared ? vf32_fma(v, v, sums[c]) : sums[c] + v;
        }
    }
    for (; i < count; i += LANES) {
        const int64_t part = min64(LANES, count - i);
        const vf32 v = vf32_pad(floats_load_some(TYPE_f32, x + i, part) - centre, part, 0);
        sums[0] = squared ? vf32_fma(v, v, sums[0]) : sums[0] + v;
    }
    return vf32_sum((sums[0] + sums[1]) + (sums[2] + sums[3])) / count;
}

/* For a row whose squares leave the range of f32. */
static void normalize_in_double(const float *x, const float *weights, float *y, int64_t count,
                                bool centred, float eps) {
    double mean = 0, squares = 0;
    for (int64_t i = 0; centred && i < count; i++) mean += x[i];
    mean /= count;
    for (int64_t i = 0; i < count; i++) squares += (x[i] - mean) * (x[i] - mean);
    const double factor = 1 / sqrt(squares / count + eps);
    for (int64_t i = 0; i < count; i++)
        y[i] = (float)((x[i] - mean) * factor) * (weights ? weights[i] : 1);
}

INLINE void scale_some(const float *x, const float *weights, float *y, int64_t i, int64_t count,
                       float mean, float factor) {
    vf32 v = (floats_load_some(TYPE_f32, x + i, count) - mean) * factor;
    if (weights) v *= floats_load_some(TYPE_f32, weights + i, count);
    floats_store_some(TYPE_f32, y + i, v, count);
}

void normalize_row(const float *x, const float *weights, float *y, int64_t count, bool centred,
                   float eps) {
    const float mean = centred ? mean_of(false, x, count, 0) : 0;
    const float variance = mean_of(true, x, count, mean) + eps;
    if (!(variance > 0x1p-100f && variance < INFINITY))
        return normalize_in_double(x, weights, y, count, centred, eps);
    const float factor = 1 / sqrtf(variance);
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) scale_some(x, weights, y, i, LANES, mean, factor);
    if (i < count) scale_some(x, weights, y, i, count - i, mean, factor);
}
