#include "kernels/stream_product.h"

#include "kernels/rows.h"

enum { MAX_STREAMS = 8 };

INLINE void add_vector(int type, int columns, int streams, const char *w, int64_t stride,
                       vf32 factors[][MAX_STREAMS], char *sums, int64_t sums_stride,
                       int64_t count) {
    vf32 totals[STREAM_COLUMNS];
    UNROLL
    for (int c = 0; c < columns; c++)
        totals[c] = floats_load_some(TYPE_f32, sums + c * sums_stride, count);
    UNROLL
    for (int s = 0; s < streams; s++) {
        const vf32 weights = floats_load_some(type, w + s * stride, count);
        UNROLL
        for (int c = 0; c < columns; c++) totals[c] = vf32_fma(weights, factors[c][s], totals[c]);
    }
    UNROLL
    for (int c = 0; c < columns; c++)
        floats_store_some(TYPE_f32, sums + c * sums_stride, totals[c], count);
}

INLINE void add_streams(int type, int columns, int streams, matrix_block w, word_rows x,
                        sum_block sums) {
    const int size = type_bytes(type), line = CACHE_LINE / size;
    vf32 factors[STREAM_COLUMNS][MAX_STREAMS];
    UNROLL
    for (int i = 0; i < columns * streams; i++)
        factors[i / streams][i % streams] =
            float_load(TYPE_f32, x.data + i / streams * x.stride + i % streams * 4);
    for (; w.rows >= line; w.rows -= line) {
        UNROLL
        for (int s = 0; s < streams; s++) fetch_line(w.data + (s + MAX_STREAMS) * w.depth_stride);
        UNROLL
        for (int i = 0; i < line; i += LANES, w.data += LANES * size, sums.data += VEC_BYTES)
            add_vector(type, columns, streams, w.data, w.depth_stride, factors, sums.data,
                       sums.stride, LANES);
    }
    for (; w.rows > 0; w.rows -= LANES, w.data += LANES * size, sums.data += VEC_BYTES)
        add_vector(type, columns, streams, w.data, w.depth_stride, factors, sums.data, sums.stride,
                   min64(w.rows, LANES));
}

INLINE void add_rows(int type, int columns, matrix_block w, word_rows x, sum_block sums) {
    const int streams = (int)min64(MAX_STREAMS, VEC_REGISTERS * 3 / 4 / columns);
    for (; w.depth >= streams;
         w.depth -= streams, w.data += streams * w.depth_stride, x.data += 4 * streams)
        add_streams(type, columns, streams, w, x, sums);
    for (; w.depth; w.depth--, w.data += w.depth_stride, x.data += 4)
        add_streams(type, columns, 1, w, x, sums);
}

void stream_product(const matrix_block *w, const word_rows *x, const sum_block *sums) {
    for (int64_t c = 0; !sums->add && c < x->rows; c++)
        memset(sums->data + c * sums->stride, 0, 4 * w->rows);
    _Static_assert(STREAM_COLUMNS == 4, "each count has its line below");
    if (x->rows == 1) WITH_FLOAT_TYPE(w->type, add_rows, 1, *w, *x, *sums);
    if (x->rows == 2) WITH_FLOAT_TYPE(w->type, add_rows, 2, *w, *x, *sums);
    if (x->rows == 3) WITH_FLOAT_TYPE(w->type, add_rows, 3, *w, *x, *sums);
    if (x->rows == 4) WITH_FLOAT_TYPE(w->type, add_rows, 4, *w, *x, *sums);
}
