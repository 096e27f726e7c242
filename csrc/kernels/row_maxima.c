#include "kernels/row_maxima.h"

#include "kernels/rows.h"

enum { TOGETHER = 8, BYTES_AHEAD = 4096 };

INLINE void challenge_vector(int type, const listed_rows *rows, int count, int64_t lead,
                             int64_t column, int64_t width, bool fresh, float *values,
                             int32_t *winners) {
    const char *first = rows->data + column * type_bytes(type);
    vf32 best = fresh ? floats_load_some(type, first + rows->list[0] * rows->stride, width)
                      : vf32_load(values + column);
    vi32 winner = fresh ? vi32_splat(rows->list[0]) : (vi32)vu8_load(winners + column);
    for (int i = 0; i < count; i++) {
        fetch_line(first + rows->list[i + lead] * rows->stride);
        const vf32 value = floats_load_some(type, first + rows->list[i] * rows->stride, width);
        const vi32 wins = ~(value <= best) & (best == best);
        best = vf32_select(wins, value, best);
        winner = vi32_select(wins, vi32_splat(rows->list[i]), winner);
    }
    vf32_store(values + column, best);
    vu8_store(winners + column, (vu8)winner);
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
        for (; column + LANES <= rows.columns; column += LANES)
            challenge_vector(type, &rows, count, lead, column, LANES, fresh, values, winners);
        if (column < rows.columns)
            challenge_vector(type, &rows, count, lead, column, rows.columns % LANES, fresh, values,
                             winners);
    }
}

void challenge_rows(const listed_rows *rows, bool fresh, float *values, int32_t *winners) {
    WITH_FLOAT_TYPE(rows->type, challenge_as, *rows, fresh, values, winners);
}
