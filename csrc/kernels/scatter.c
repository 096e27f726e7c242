/* Plain loops, of which the compiler makes vector code. */
#include "kernels/scatter.h"

enum { INFINITE = 0x7F800000, LEAD = 24 };

/* The value's rank in the high word, where the zeros tie; its sign in the lowest bit. */
INLINE maximum value_part(const float *value) {
    int32_t bits;
    memcpy(&bits, value, sizeof bits);
    const int32_t size = bits & INT32_MAX, rank = size > INFINITE ? INT32_MAX
                                                  : bits < 0      ? -size
                                                                  : size;
    return (int64_t)((uint64_t)(uint32_t)rank << 32 | (uint32_t)bits >> 31);
}

INLINE maximum row_part(int32_t row) { return (int64_t)(INT32_MAX - row) * 2; }

void challenge_row(maximum *restrict entries, const float *restrict values, int32_t row,
                   int64_t count) {
    for (int64_t i = 0; i < count; i++)
        entries[i] = max64(entries[i], value_part(values + i) | row_part(row));
}

INLINE void scatter_parts(maxima table, scattered_rows rows, const int64_t *places,
                          const maximum *parts) {
    maximum row = row_part(rows.first_row);
    for (int64_t r = 0; r < rows.rows; r++, row -= 2 * rows.row_step) {
        maximum *entries = table.entries + places[r];
        __builtin_prefetch(table.entries + places[r + LEAD]);
        NO_UNROLL
        for (int64_t c = 0; c < rows.columns; c++) {
            maximum best = max64(entries[c], *parts++ | row);
            __asm__("" : "+r"(best)); /* a branch here would be a guess */
            entries[c] = best;
        }
    }
}

INLINE void find_places(int type, int64_t stride, maxima table, scattered_rows rows,
                        int64_t *restrict places) {
    for (int64_t r = 0; r < rows.rows; r++) {
        const int64_t slot = index_at(type, rows.index + r * stride) - table.first_slot;
        places[r] = (slot < 0 ? table.slots : min64(slot, table.slots)) * table.width;
    }
    for (int r = 0; r < LEAD; r++) places[rows.rows + r] = 0;
}

void challenge_narrow(const maxima *table, const scattered_rows *rows, const float *values) {
    maximum parts[MAX_NARROW_VALUES];
    int64_t places[MAX_NARROW_VALUES + LEAD];
    scattered_rows own = *rows;
    for (int64_t i = 0; i < own.rows * own.columns; i++) parts[i] = value_part(values + i);
    WITH_INDEX_LAYOUT(find_places, own.index_type, own.index_stride, *table, own, places);
    if (own.columns > 1) return scatter_parts(*table, own, places, parts);
    own.columns = 1; /* now a constant */
    scatter_parts(*table, own, places, parts);
}

void join_maxima(maximum *restrict entries, const maximum *restrict others, int64_t count) {
    for (int64_t i = 0; i < count; i++) entries[i] = max64(entries[i], others[i]);
}

void read_maxima(const maximum *restrict entries, float *restrict values, int32_t *restrict rows,
                 int32_t no_row, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        const int32_t rank = (int32_t)(entries[i] >> 32);
        const uint32_t low = (uint32_t)entries[i],
                       size = rank < 0 ? -(uint32_t)rank : (uint32_t)rank;
        ((uint32_t *)values)[i] = (size & INT32_MAX) | low << 31;
        const int32_t row = INT32_MAX - (int32_t)(low >> 1);
        rows[i] = row < no_row ? row : no_row;
    }
}
