#include "kernels/argmax.h"

enum { BLOCK_VECTORS = VEC_BYTES == 32 ? 32 : 16, CHAINS = 4, FETCH_DISTANCE = 2048 };

INLINE int64_t largest_key(int size) { return INT64_MAX >> (64 - 8 * size); }
INLINE vu8 lowest_keys(int size) { return vec_splat(size, ~largest_key(size)); }

INLINE vu8 keys_of(int type, vu8 bits) {
    const int size = type_bytes(type);
    if (type == TYPE_u8 || type == TYPE_u16) return bits ^ lowest_keys(size);
    if (!type_is_float(type) && type != TYPE_f64) return bits;
    const int fraction = type == TYPE_f64 ? 52 : type == TYPE_f32 ? 23 : type == TYPE_f16 ? 10 : 7;
    const vu8 infinity = vec_splat(size, largest_key(size) >> fraction << fraction);
    const vu8 magnitude = bits & ~lowest_keys(size), negative = vec_greater(size, (vu8){0}, bits);
    return vu8_select(vec_greater(size, magnitude, infinity), ~lowest_keys(size),
                      vec_subtract(size, magnitude ^ negative, negative));
}

/* Of `bytes` bytes, with the lowest key after them. */
INLINE vu8 keys_of_part(int type, const char *from, int64_t bytes) {
    static const uint8_t present[2 * VEC_BYTES] = {[0 ... VEC_BYTES - 1] = 255};
    return vu8_select(vu8_load(present + VEC_BYTES - bytes),
                      keys_of(type, vu8_load_part(from, bytes)), lowest_keys(type_bytes(type)));
}

INLINE int64_t integer_at(int size, const void *from, int64_t i) {
    return size == 1   ? ((const int8_t *)from)[i]
           : size == 2 ? ((const int16_t *)from)[i]
           : size == 4 ? ((const int32_t *)from)[i]
                       : ((const int64_t *)from)[i];
}

/* Gives the largest key in every place. */
INLINE vu8 fold_keys(int size, vu8 keys) {
    UNROLL
    for (int span = 4; span < LANES; span *= 2)
        keys = vec_max_signed(size, (vu8)vu32_even_quads((vu32)keys, (vu32)keys),
                              (vu8)vu32_odd_quads((vu32)keys, (vu32)keys));
    keys = vec_max_signed(size, (vu8)vu32_join_low((vu32)keys, (vu32)keys),
                          (vu8)vu32_join_high((vu32)keys, (vu32)keys));
    if (size <= 4) keys = vec_max_signed(size, keys, (vu8)((vu64)keys << 32 | (vu64)keys >> 32));
    if (size <= 2) keys = vec_max_signed(size, keys, (vu8)((vu32)keys << 16 | (vu32)keys >> 16));
    if (size == 1) keys = vec_max_signed(size, keys, (vu8)((vu16)keys << 8 | (vu16)keys >> 8));
    return keys;
}

/* Read as integers, the greatest float is the signed maximum, unless all are negative, when it is
 * the signed minimum, or one is a negative NaN, which is the unsigned maximum. So only those need
 * keys. */
INLINE vu8 top_of_floats(int type, const char *from) {
    const int size = type_bytes(type);
    vu8 extremes[MAX_UNSIGNED + 1], top = lowest_keys(size);
    UNROLL
    for (int i = 0; i < BLOCK_VECTORS; i++, from += VEC_BYTES) {
        if (i * VEC_BYTES % CACHE_LINE == 0) __builtin_prefetch(from + FETCH_DISTANCE);
        vu8 bits = vu8_load(from);
        VEC_OPAQUE(bits);
        UNROLL
        for (int kind = 0; kind < COUNT_OF(extremes); kind++)
            extremes[kind] = i ? vec_extreme(kind, size, extremes[kind], bits) : bits;
    }
    UNROLL
    for (int kind = 0; kind < COUNT_OF(extremes); kind++)
        top = vec_max_signed(size, top, keys_of(type, extremes[kind]));
    return top;
}

INLINE vu8 top_of_block(int type, const char *from) {
    if (type_is_float(type) || type == TYPE_f64) return top_of_floats(type, from);
    const int size = type_bytes(type);
    vu8 tops[CHAINS];
    UNROLL
    for (int i = 0; i < BLOCK_VECTORS; i++, from += VEC_BYTES) {
        if (i * VEC_BYTES % CACHE_LINE == 0) __builtin_prefetch(from + FETCH_DISTANCE);
        const vu8 keys = keys_of(type, vu8_load(from));
        tops[i % CHAINS] = i < CHAINS ? keys : vec_max_signed(size, tops[i % CHAINS], keys);
    }
    return vec_max_signed(size, vec_max_signed(size, tops[0], tops[1]),
                          vec_max_signed(size, tops[2], tops[3]));
}

/* Notes the first block that holds the maximum, and then looks through that one alone. */
INLINE void search_row(int type, const char *row, int64_t bytes, int64_t *key, int64_t *position) {
    const int size = type_bytes(type), block = BLOCK_VECTORS * VEC_BYTES;
    vu8 best = lowest_keys(size), rest = best, last = best;
    int64_t found = 0, done = 0;
    for (; done + block <= bytes; done += block) {
        const vu8 top = top_of_block(type, row + done);
        if (vi32_any((vi32)vec_greater(size, top, best))) best = fold_keys(size, top), found = done;
    }
    int64_t whole = done;
    for (; whole + VEC_BYTES <= bytes; whole += VEC_BYTES)
        rest = vec_max_signed(size, rest, keys_of(type, vu8_load(row + whole)));
    if (whole < bytes) last = keys_of_part(type, row + whole, bytes - whole);
    rest = vec_max_signed(size, rest, last);
    if (!done || vi32_any((vi32)vec_greater(size, rest, best)))
        best = fold_keys(size, rest), found = done;
    uint64_t hits;
    for (;; found += VEC_BYTES) {
        const vu8 keys = found < whole ? keys_of(type, vu8_load(row + found)) : last;
        if ((hits = vu8_top_bits(vec_equal(size, keys, best)))) break;
    }
    *key = integer_at(size, &best, 0);
    *position = (found + __builtin_ctzll(hits)) / size;
}

/* `steps` elements of each of a vector of rows, or of `bytes` bytes of them. */
INLINE void challenge(int type, int steps, const char *from, int64_t stride, int64_t bytes,
                      int64_t step, vu8 *best, vu8 *best_step) {
    const int size = type_bytes(type);
    vu8 top = *best, at = *best_step;
    UNROLL
    for (int i = 0; i < steps; i++, from += stride) {
        const vu8 keys =
            keys_of(type, bytes == VEC_BYTES ? vu8_load(from) : vu8_load_part(from, bytes));
        at = vu8_select(vec_greater(size, keys, top), vec_splat(size, step + i), at);
        top = vec_max_signed(size, top, keys);
    }
    *best = top, *best_step = at;
}

INLINE void challenge_all(int type, int steps, const char *from, int64_t stride, int64_t bytes,
                          int64_t step, vu8 *best, vu8 *best_step) {
    for (; bytes >= VEC_BYTES; bytes -= VEC_BYTES, from += VEC_BYTES) {
        UNROLL
        for (int i = 0; i < steps; i++) __builtin_prefetch(from + (CHAINS + i) * stride);
        challenge(type, steps, from, stride, VEC_BYTES, step, best++, best_step++);
    }
    if (bytes) challenge(type, steps, from, stride, bytes, step, best, best_step);
}

/* Steps are counted in the keys' own size, so they are handed over before they overflow it. */
INLINE void search_side_by_side(int type, matrix_block x, int64_t *restrict keys,
                                int64_t *restrict positions) {
    const int size = type_bytes(type);
    const int64_t bytes = x.rows * size, vectors = ceil_div(bytes, VEC_BYTES);
    const int64_t stretch = largest_key(size) & -CHAINS;
    vu8 best[MAX_SEARCHES * 8 / VEC_BYTES], best_step[MAX_SEARCHES * 8 / VEC_BYTES];
    for (int64_t i = 0; i < vectors; i++) best[i] = lowest_keys(size);
    for (int64_t first = 0, steps; first < x.depth; first += steps) {
        steps = min64(stretch, x.depth - first);
        for (int64_t i = 0; i < vectors; i++) best_step[i] = vec_splat(size, first ? -1 : 0);
        int64_t step = 0;
        for (; step + CHAINS <= steps; step += CHAINS, x.data += CHAINS * x.depth_stride)
            challenge_all(type, CHAINS, x.data, x.depth_stride, bytes, step, best, best_step);
        for (; step < steps; step++, x.data += x.depth_stride)
            challenge_all(type, 1, x.data, x.depth_stride, bytes, step, best, best_step);
        for (int64_t i = 0; i < x.rows; i++) {
            const int64_t at = integer_at(size, best_step, i), earlier = first ? positions[i] : 0;
            positions[i] = at < 0 ? earlier : first + at;
        }
    }
    for (int64_t i = 0; keys && i < x.rows; i++) keys[i] = integer_at(size, best, i);
}

INLINE void search(int type, matrix_block x, int64_t *keys, int64_t *positions) {
    if (x.depth_stride != type_bytes(type)) return search_side_by_side(type, x, keys, positions);
    int64_t unwanted;
    for (int64_t i = 0; i < x.rows; i++, x.data += x.row_stride)
        search_row(type, x.data, x.depth * type_bytes(type), keys ? keys + i : &unwanted,
                   positions + i);
}

#define X(name)                                                                                    \
    NOINLINE static void search_##name(const matrix_block *x, int64_t *keys, int64_t *positions) { \
        search(TYPE_##name, *x, keys, positions);                                                  \
    }
ARGMAX_TYPES(X)
#undef X

void find_maxima(const matrix_block *x, int64_t *keys, int64_t *positions) {
#define X(name)                                                                                    \
    if (x->type == TYPE_##name) search_##name(x, keys, positions);
    ARGMAX_TYPES(X)
#undef X
}
