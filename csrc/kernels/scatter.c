#include "kernels/scatter.h"

#include "kernels/move.h"
#include "kernels/order.h"
#include "kernels/rows.h"

enum { LEAD = 24 }; /* rows ahead, whose entries are fetched */

/* The entries of `count` values, up to LANES: the value's key in the high word, where the zeros
 * tie, and in the low word `row`, which is a row_part, with the value's sign in the lowest bit. */
INLINE void make_entries(const float *values, int64_t count, maximum row, vu32 entries[2]) {
    const vf32 v = floats_load_some(TYPE_f32, values, count);
    join_halves((vu32)v >> 31 | (uint32_t)row, (vu32)keys_of_floats(v), entries);
}

INLINE maximum row_part(int32_t row) { return (int64_t)(INT32_MAX - row) * 2; }

INLINE void challenge_vector(maximum *entries, const float *values, int32_t row, int64_t count) {
    vu32 challengers[2];
    make_entries(values, count, row_part(row), challengers);
    UNROLL
    for (int i = 0; i < 2; i++, entries += LANES / 2) {
        const int64_t words = min64(2 * count - i * LANES, LANES);
        if (words <= 0) continue;
        const vu8 held = (vu8)floats_load_some(TYPE_f32, entries, words);
        floats_store_some(TYPE_f32, entries, (vf32)vec_max_signed(8, held, (vu8)challengers[i]),
                          words);
    }
}

void challenge_row(maximum *entries, const float *values, int32_t row, int64_t count) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) challenge_vector(entries + i, values + i, row, LANES);
    if (i < count) challenge_vector(entries + i, values + i, row, count - i);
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

INLINE void find_places(int type, int64_t stride, int64_t width, maxima table, scattered_rows rows,
                        int64_t *restrict places) {
    for (int64_t r = 0; r < rows.rows; r++) {
        const int64_t slot = index_at(type, rows.index + r * stride) - table.first_slot;
        places[r] = (slot < 0 ? table.slots : min64(slot, table.slots)) * width;
    }
    for (int r = 0; r < LEAD; r++) places[rows.rows + r] = 0;
}

void challenge_narrow(const maxima *table, const scattered_rows *rows, const float *values) {
    _Alignas(VEC_BYTES) maximum parts[MAX_NARROW_VALUES]; /* entries without their rows */
    int64_t places[MAX_NARROW_VALUES + LEAD];
    scattered_rows own = *rows;
    for (int64_t i = 0, count = own.rows * own.columns; i < count; i += LANES)
        make_entries(values + i, min64(LANES, count - i), 0, (vu32 *)(parts + i));
    if (table->width == 1) /* a constant, which spares a 64-bit multiplication */
        WITH_INDEX_LAYOUT(find_places, own.index_type, own.index_stride, 1, *table, own, places);
    else
        WITH_INDEX_LAYOUT(find_places, own.index_type, own.index_stride, table->width, *table, own,
                          places);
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
