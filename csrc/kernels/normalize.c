#include "kernels/normalize.h"

#include "kernels/rows.h"
#include "kernels/sums.h"
#include "simd/doubles.h"

/* Squares are summed in f32 only for a block, so that the error does not grow with the row. */
enum { CHAINS = 4, BLOCK = 8 * CHAINS * LANES };
/* Sizes that f32 handles with all its precision. */
#define SMALLEST 0x1p-100
#define LARGEST 0x1p100

INLINE vf32 block_squares(const float *x, int64_t count, float centre) {
    vf32 sums[CHAINS] = {0};
    int64_t i = 0;
    for (; i + CHAINS * LANES <= count; i += CHAINS * LANES) {
        UNROLL
        for (int c = 0; c < CHAINS; c++) {
            const vf32 v = vf32_load(x + i + c * LANES) - centre;
            sums[c] = vf32_fma(v, v, sums[c]);
        }
    }
    for (; i < count; i += LANES) {
        const int64_t part = min64(LANES, count - i);
        const vf32 v = vf32_pad(floats_load_some(TYPE_f32, x + i, part) - centre, part, 0);
        sums[0] = vf32_fma(v, v, sums[0]);
    }
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

INLINE double squares_from(const float *x, int64_t count, float centre) {
    if (count <= BLOCK) return vf32_sum(block_squares(x, count, centre));
    vwide sum = {0};
    for (int64_t i = 0; i < count; i += BLOCK)
        sum = vwide_add(sum, block_squares(x + i, min64(BLOCK, count - i), centre));
    return vwide_sum(sum);
}

/* The square of what the row is divided by. */
INLINE double squared_divisor(norm_form form, const moments *row) {
    if (form.kind != BY_LENGTH) return row->squares * (1 / row->count) + form.eps;
    const double least = (double)form.eps * form.eps;
    return row->squares < least ? least : row->squares;
}

INLINE moments find_moments(norm_form form, const float *x, int64_t count) {
    moments row = {count, 0, 0};
    if (form.kind == BY_DEVIATION) {
        double sum = 0;
        add_row_sums(&(matrix_block){(const char *)x, TYPE_f32, 1, count, 0, sizeof *x}, &sum);
        row.centre = sum / count;
        const double lost = row.centre - (float)row.centre;
        row.squares = squares_from(x, count, (float)row.centre) - count * lost * lost;
    } else {
        row.squares = squares_from(x, count, 0);
    }
    if (isfinite(row.squares) && squared_divisor(form, &row) > SMALLEST) return row;
    row.squares = 0;
    for (int64_t i = 0; i < count; i++) row.squares += (x[i] - row.centre) * (x[i] - row.centre);
    return row;
}

/* The centre comes off in two parts, since one float cannot hold it closely enough. */
INLINE void scale_all(const float *x, const float *weights, float *y, int64_t count, double centre,
                      float factor) {
    const float high = (float)centre, low = (float)(centre - high);
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        const vf32 v = (vf32_load(x + i) - high - low) * factor;
        vf32_store(y + i, weights ? v * vf32_load(weights + i) : v);
    }
    const int64_t rest = count - i;
    if (!rest) return;
    const vf32 v = (vf32_load_part(x + i, rest) - high - low) * factor;
    vf32_store_part(y + i, weights ? v * vf32_load_part(weights + i, rest) : v, rest);
}

INLINE void apply_moments(norm_form form, const moments *row, const float *x, const float *weights,
                          float *y, int64_t count) {
    const double squared = squared_divisor(form, row);
    if (squared > SMALLEST && squared < LARGEST) {
        const float factor = 1 / sqrtf((float)squared);
        return form.kind == BY_DEVIATION ? scale_all(x, weights, y, count, row->centre, factor)
                                         : scale_all(x, weights, y, count, 0, factor);
    }
    const double centre = row->centre, factor = 1 / sqrt(squared);
    for (int64_t i = 0; i < count; i++)
        y[i] = (float)((x[i] - centre) * factor) * (weights ? weights[i] : 1);
}

moments moments_of(norm_form form, const float *x, int64_t count) {
    return find_moments(form, x, count);
}

void normalize_part(norm_form form, const moments *row, const float *x, const float *weights,
                    float *y, int64_t count) {
    apply_moments(form, row, x, weights, y, count);
}

void normalize_row(norm_form form, const float *x, const float *weights, float *y, int64_t count) {
    const moments row = find_moments(form, x, count);
    apply_moments(form, &row, x, weights, y, count);
}
