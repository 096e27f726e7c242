#include "kernels/scatter.h"

#include "kernels/rows.h"

enum { FETCHED_BYTES = 1024, MAX_LEAD = 16 };

INLINE void challenge(const maxima *table, int64_t at, vf32 value, int32_t row, int64_t count) {
    const vf32 best = vf32_load(table->values + at);
    const vi32 holder = (vi32)vu8_load(table->rows + at), unset = holder == table->unset;
    vi32 wins =
        (value > best) | (unset & (value == best)) | ((value != value) & (unset | (best == best)));
    if (count < LANES) wins &= vi32_iota() < (int32_t)count;
    vf32_store(table->values + at, vf32_select(wins, value, best));
    vu8_store(table->rows + at, (vu8)vi32_select(wins, vi32_splat(row), holder));
}

INLINE void challenge_as(int type, maxima table, int64_t column, matrix_block src,
                         const challenger *list, int64_t count) {
    const int size = type_bytes(type);
    const int64_t fetched = min64(src.depth * size, FETCHED_BYTES);
    const int64_t lead = min64(MAX_LEAD, 4 * FETCHED_BYTES / fetched);
    for (const challenger *c = list; c < list + count; c++) {
        const char *row = src.data + c->row * src.row_stride;
        const int64_t at = c->slot * table.width + column;
        if (c + lead < list + count) {
            __builtin_prefetch(table.values + c[lead].slot * table.width + column);
            __builtin_prefetch(table.rows + c[lead].slot * table.width + column);
            const char *ahead = src.data + c[lead].row * src.row_stride;
            for (int64_t byte = 0; src.depth > 1 && byte < fetched + CACHE_LINE / 2;
                 byte += CACHE_LINE)
                __builtin_prefetch(ahead + byte);
        }
        if (src.depth == 1) {
            const vf32 value = float_load(type, row);
            if (!(value[0] < table.values[at])) challenge(&table, at, value, c->row, 1);
            continue;
        }
        int64_t i = 0;
        for (; i + LANES <= src.depth; i += LANES)
            challenge(&table, at + i, floats_load(type, row + i * size), c->row, LANES);
        if (i < src.depth)
            challenge(&table, at + i, floats_load_part(type, row + i * size, src.depth - i), c->row,
                      src.depth - i);
    }
}

void challenge_maxima(const maxima *table, int64_t column, const matrix_block *src,
                      const challenger *list, int64_t count) {
    WITH_FLOAT_TYPE(src->type, challenge_as, *table, column, *src, list, count);
}
