#include "kernels/sums.h"

#include "kernels/rows.h"
#include "simd/doubles.h"

enum { STAGED = 512, ROWS_AT_ONCE = 4 };

INLINE double dense_sum(int type, const char *x, int64_t count) {
    const int64_t size = type_bytes(type);
    vwide even = {0}, odd = {0};
    int64_t i = 0;
    for (; i + 2 * LANES <= count; i += 2 * LANES) {
        even = vwide_add(even, floats_load(type, x + i * size));
        odd = vwide_add(odd, floats_load(type, x + (i + LANES) * size));
    }
    for (; i < count; i += LANES)
        even = vwide_add(even, floats_load_part(type, x + i * size, min64(LANES, count - i)));
    return vwide_sum((vwide){even.low + odd.low, even.high + odd.high});
}

INLINE void add_dense_rows(int type, matrix_block x, double *totals) {
    for (int64_t r = 0; r < x.rows; r++)
        totals[r] += dense_sum(type, x.data + r * x.row_stride, x.depth);
}

void add_row_sums(const matrix_block *x, double *totals) {
    if (x->depth_stride == type_bytes(x->type))
        return WITH_FLOAT_TYPE(x->type, add_dense_rows, *x, totals);
    float staged[STAGED];
    for (int64_t r = 0; r < x->rows; r++) {
        for (int64_t i = 0; i < x->depth; i += STAGED) {
            const int64_t count = min64(STAGED, x->depth - i);
            const char *from = x->data + r * x->row_stride + i * x->depth_stride;
            row_to_f32(x->type, from, x->depth_stride, staged, count);
            totals[r] += dense_sum(TYPE_f32, (const char *)staged, count);
        }
    }
}

INLINE void add_some_rows(int type, int rows, const char *x, int64_t stride, int64_t columns,
                          double *totals) {
    for (int64_t i = 0; i < columns; i += LANES) {
        const char *at = x + i * type_bytes(type);
        vwide sum = vwide_load(totals + i);
        UNROLL
        for (int r = 0; r < rows; r++)
            sum =
                vwide_add(sum, floats_load_some(type, at + r * stride, min64(LANES, columns - i)));
        vwide_store(totals + i, sum);
    }
}

INLINE void add_columns(int type, matrix_block x, double *totals) {
    int64_t r = 0;
    for (; r + ROWS_AT_ONCE <= x.rows; r += ROWS_AT_ONCE)
        add_some_rows(type, ROWS_AT_ONCE, x.data + r * x.row_stride, x.row_stride, x.depth, totals);
    for (; r < x.rows; r++) add_some_rows(type, 1, x.data + r * x.row_stride, 0, x.depth, totals);
}

void add_column_sums(const matrix_block *x, double *totals) {
    WITH_FLOAT_TYPE(x->type, add_columns, *x, totals);
}

double running_sums(const float *x, float *y, int64_t count, double start) {
    vf64 before = start + (vf64){0};
    for (int64_t i = 0; i < count; i += LANES) {
        const int64_t part = min64(LANES, count - i);
        const vwide v = vwide_from_f32(floats_load_some(TYPE_f32, x + i, part));
        const vf64 low = vf64_running_sums(v.low);
        const vf64 high = vf64_running_sums(v.high) + vf64_splat_last(low);
        floats_store_some(TYPE_f32, y + i, vwide_to_f32((vwide){low + before, high + before}),
                          part);
        before += vf64_splat_last(high);
    }
    return before[0];
}
