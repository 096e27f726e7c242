/* Moving elements without reading them as numbers. */
#pragma once

#include "simd/simd.h"

/* From one to two times `part` bytes, as two parts that may overlap. */
INLINE void move_ends(int part, char *to, const char *from, int64_t size) {
    memcpy(to, from, part);
    memcpy(to + size - part, from + size - part, part);
}

/* For sizes that only a run knows. Short ones are cheaper here than in a call of memcpy. */
INLINE void move_bytes(char *to, const char *from, int64_t size) {
    if (size <= VEC_BYTES) {
        if (size > 32) return move_ends(32, to, from, size);
        if (size >= 16) return move_ends(16, to, from, size);
        if (size >= 8) return move_ends(8, to, from, size);
        if (size >= 4) return move_ends(4, to, from, size);
        if (size >= 2) return move_ends(2, to, from, size);
        return size ? move_ends(1, to, from, 1) : (void)0;
    }
    if (size > 8192) return (void)memcpy(to, from, size);
    for (int64_t i = 0; i + VEC_BYTES < size; i += VEC_BYTES) {
        vu8 v = vu8_load(from + i);
        VEC_OPAQUE(v); /* or the compiler turns the loop into that call */
        vu8_store(to + i, v);
    }
    vu8_store(to + size - VEC_BYTES, vu8_load(from + size - VEC_BYTES));
}

/* The same past the cache, which spares reading each line before it is overwritten. */
INLINE void stream_bytes(char *to, const char *from, int64_t size) {
    int64_t done = min64(size, -(uintptr_t)to % CACHE_LINE);
    memcpy(to, from, done);
    for (; done + CACHE_LINE <= size; done += CACHE_LINE) {
        UNROLL
        for (int i = 0; i < CACHE_LINE; i += VEC_BYTES)
            vu8_stream(to + done + i, vu8_load(from + done + i));
    }
    memcpy(to + done, from + done, size - done);
}

/* Makes 64-bit lanes of these halves. The first of `joined` has those of their first lanes. */
INLINE void join_halves(vu32 low, vu32 high, vu32 joined[2]) {
    joined[0] = vu32_zip_low(low, high), joined[1] = vu32_zip_high(low, high);
    UNROLL
    for (int span = 4; span < LANES; span *= 2) {
        const vu32 even = vu32_even_quads(joined[0], joined[1]);
        joined[1] = vu32_odd_quads(joined[0], joined[1]), joined[0] = even;
    }
}

/* Calls an INLINE routine with `size` as its first argument, a constant for each plain type. */
#define WITH_SIZE(size, routine, ...)                                                              \
    ((size) == 4   ? routine(4, __VA_ARGS__)                                                       \
     : (size) == 2 ? routine(2, __VA_ARGS__)                                                       \
     : (size) == 1 ? routine(1, __VA_ARGS__)                                                       \
     : (size) == 8 ? routine(8, __VA_ARGS__)                                                       \
                   : routine(size, __VA_ARGS__))

INLINE void move_element(int64_t size, char *to, const char *from) {
    __builtin_constant_p(size) ? (void)memcpy(to, from, size) : move_bytes(to, from, size);
}

INLINE void move_spaced(int64_t size, char *to, int64_t to_stride, const char *from,
                        int64_t from_stride, int64_t count) {
    _Pragma("GCC unroll 4") for (int64_t i = 0; i < count; i++)
        move_element(size, to + i * to_stride, from + i * from_stride);
}

INLINE void move_elements(int64_t size, char *to, int64_t to_stride, const char *from,
                          int64_t from_stride, int64_t count) {
    if (to_stride == size && from_stride == size) return move_bytes(to, from, count * size);
    WITH_SIZE(size, move_spaced, to, to_stride, from, from_stride, count);
}
