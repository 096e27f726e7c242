#include "kernels/order.h"

INLINE vi32 keys_at(const int32_t *keys) { return (vi32)vu8_load(keys); }

INLINE vi32 key_of(vf32 v, bool are_floats, int32_t flip) {
    return (are_floats ? keys_of_floats(v) : (vi32)v) ^ flip;
}

void make_keys(const void *from, bool are_floats, bool descending, int32_t *keys, int64_t count) {
    const float *values = from;
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        vu8_store(keys + i, (vu8)key_of(vf32_load(values + i), are_floats, -descending));
    if (i == count) return;
    const vi32 last = key_of(vf32_load_part(values + i, count - i), are_floats, -descending);
    vf32_store_part(keys + i, (vf32)last, count - i);
}

/* A key's rank is how many come before it. This finds those of `vectors` vectors from `first`. */
INLINE void rank_vectors(int vectors, const int32_t *keys, int count, int first, int32_t *order) {
    enum { MOST = 4 };
    const int end = (int)min64(count, first + vectors * LANES);
    vi32 own[MOST], rank[MOST];
    UNROLL
    for (int v = 0; v < vectors; v++)
        own[v] = keys_at(keys + first + v * LANES), rank[v] = vi32_splat(first);
    for (int j = 0; j < first; j++) {
        UNROLL
        for (int v = 0; v < vectors; v++) rank[v] += keys[j] > own[v];
    }
    for (int j = first; j < end; j++) {
        UNROLL
        for (int v = 0; v < vectors; v++) {
            const vi32 is_earlier = j - first - v * LANES < vi32_iota();
            rank[v] -= (keys[j] < own[v]) | ((keys[j] == own[v]) & is_earlier);
        }
    }
    for (int j = end; j < count; j++) {
        UNROLL
        for (int v = 0; v < vectors; v++) rank[v] -= keys[j] < own[v];
    }
    int32_t ranks[MOST * LANES];
    UNROLL
    for (int v = 0; v < vectors; v++) vu8_store(ranks + v * LANES, (vu8)rank[v]);
    for (int i = 0; i < vectors * LANES && first + i < end; i++) order[ranks[i]] = first + i;
}

void rank_keys(const int32_t *keys, int count, int32_t *order) {
    int first = 0;
    for (; count > 8 * LANES && first + 4 * LANES <= count; first += 4 * LANES)
        rank_vectors(4, keys, count, first, order);
    for (; first < count; first += LANES) rank_vectors(1, keys, count, first, order);
}

void group_minima(const int32_t *keys, int64_t count, int32_t *minima, int64_t groups) {
    memcpy(minima, keys, groups * sizeof *keys);
    for (int64_t first = groups; first < count; first += groups) {
        for (int64_t g = 0; g + LANES <= min64(groups, count - first); g += LANES)
            vu8_store(minima + g,
                      vec_extreme(MIN_SIGNED, 4, vu8_load(minima + g), vu8_load(keys + first + g)));
    }
}

int64_t keep_least(const int32_t *keys, int64_t count, int32_t limit, int64_t ties, int32_t *kept,
                   int32_t *positions) {
    int64_t found = 0;
    for (int64_t first = 0; first < count; first += LANES) {
        const vi32 v = keys_at(keys + first), wanted = ties > 0 ? v <= limit : v < limit;
        for (uint64_t bits = vu8_top_bits((vu8)wanted) & 0x1111111111111111; bits;
             bits &= bits - 1) {
            const int64_t at = first + __builtin_ctzll(bits) / 4;
            if (at >= count) break;
            ties -= keys[at] == limit;
            kept[found] = keys[at], positions[found++] = (int32_t)at;
        }
    }
    return found;
}
