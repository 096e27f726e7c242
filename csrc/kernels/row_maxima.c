#include "kernels/row_maxima.h"

#include "kernels/rows.h"

enum { TOGETHER = 8, VECTORS = 4, BYTES_AHEAD = 4096 };

/* `vectors` whole vectors, or one of `width` lanes. */
INLINE void challenge_vectors(int type, int vectors, const listed_rows *rows, int count,
                              int64_t lead, int64_t column, int64_t width, bool fresh,
                              float *values, int32_t *winners) {
    const int step = LANES * type_bytes(type);
    const char *first = rows->data + column * type_bytes(type);
    vf32 best[VECTORS];
    vi32 winner[VECTORS];
    UNROLL
    for (int v = 0; v < vectors; v++) {
        best[v] =
            fresh ? floats_load_some(type, first + rows->list[0] * rows->stride + v * step, width)
                  : vf32_load(values + column + v * LANES);
        winner[v] =
            fresh ? vi32_splat(rows->list[0]) : (vi32)vu8_load(winners + column + v * LANES);
    }
    NO_UNROLL
    for (int i = 0; i < count; i++) {
        const char *row = first + rows->list[i] * rows->stride,
                   *ahead = first + rows->list[i + lead] * rows->stride;
        UNROLL
        for (int v = 0; v < vectors; v++) {
            if (v * step % CACHE_LINE == 0) fetch_line(ahead + v * step);
            const vf32 value = floats_load_some(type, row + v * step, width);
            const vi32 stays = (value <= best[v]) | (best[v] != best[v]);
            best[v] = vf32_select(stays, best[v], value);
            winner[v] = vi32_select(stays, winner[v], vi32_splat(rows->list[i]));
        }
    }
    UNROLL
    for (int v = 0; v < vectors; v++) {
        vf32_store(values + column + v * LANES, best[v]);
        vu8_store(winners + column + v * LANES, (vu8)winner[v]);
    }
}

INLINE void challenge_as(int type, listed_rows rows, bool fresh, float *values, int32_t *winners) {
    const int64_t size = rows.columns * type_bytes(type);
    const int64_t lead = min64(ROWS_AHEAD, max64(min64(rows.count, TOGETHER), BYTES_AHEAD / size));
    for (; rows.count > 0; rows.count -= TOGETHER, rows.list += TOGETHER, fresh = false) {
        const int count = (int)min64(TOGETHER, rows.count);
        /* A row that starts inside a cache line reaches into one more. */
        for (int i = 0; i < count; i++)
            fetch_line(rows.data + rows.list[i + lead] * rows.stride + size - 1);
        int64_t column = 0;
        for (; column + VECTORS * LANES <= rows.columns; column += VECTORS * LANES)
            challenge_vectors(type, VECTORS, &rows, count, lead, column, LANES, fresh, values,
                              winners);
        for (; column + LANES <= rows.columns; column += LANES)
            challenge_vectors(type, 1, &rows, count, lead, column, LANES, fresh, values, winners);
        if (column < rows.columns)
            challenge_vectors(type, 1, &rows, count, lead, column, rows.columns % LANES, fresh,
                              values, winners);
    }
}

void challenge_rows(const listed_rows *rows, bool fresh, float *values, int32_t *winners) {
    WITH_FLOAT_TYPE(rows->type, challenge_as, *rows, fresh, values, winners);
}
