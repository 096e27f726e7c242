/* Vector types of VEC_BYTES bytes. C's operators work on them, a comparison gives lanes of all ones
 * or zeros, and a cast between two of them keeps the bits. */
#pragma once

#include "base.h"

#define LANES (VEC_BYTES / 4)

typedef float vf32 __attribute__((vector_size(VEC_BYTES)));
typedef double vf64 __attribute__((vector_size(VEC_BYTES)));
typedef int8_t vi8 __attribute__((vector_size(VEC_BYTES)));
typedef int16_t vi16 __attribute__((vector_size(VEC_BYTES)));
typedef int32_t vi32 __attribute__((vector_size(VEC_BYTES)));
typedef int64_t vi64 __attribute__((vector_size(VEC_BYTES)));
typedef uint8_t vu8 __attribute__((vector_size(VEC_BYTES)));
typedef uint16_t vu16 __attribute__((vector_size(VEC_BYTES)));
typedef uint32_t vu32 __attribute__((vector_size(VEC_BYTES)));
typedef uint64_t vu64 __attribute__((vector_size(VEC_BYTES)));

/* Makes the compiler hold a vector in a register and forget how it got there. */
#if defined(__x86_64__)
#define VEC_OPAQUE(v) __asm__ volatile("" : "+v"(v))
#elif defined(__aarch64__)
#define VEC_OPAQUE(v) __asm__ volatile("" : "+w"(v))
#else
#define VEC_OPAQUE(v) __asm__ volatile("" : "+m"(v))
#endif

/* No load or store needs alignment, but for vu8_stream. */
INLINE vu8 vu8_load(const void *from) {
    vu8 v;
    memcpy(&v, from, sizeof v);
    return v;
}
INLINE void vu8_store(void *to, vu8 v) { memcpy(to, &v, sizeof v); }
INLINE vf32 vf32_load(const void *from) {
    vf32 v;
    memcpy(&v, from, sizeof v);
    return v;
}
INLINE void vf32_store(void *to, vf32 v) { memcpy(to, &v, sizeof v); }

/* Stores the first `size % 8` bytes. */
INLINE void store_under_eight(char *to, uint64_t bytes, int64_t size) {
    if (size & 4) memcpy(to, &bytes, 4), bytes >>= 32, to += 4;
    if (size & 2) memcpy(to, &bytes, 2), bytes >>= 16, to += 2;
    if (size & 1) *to = (char)bytes;
}

INLINE vf32 vf32_splat(float value) { return value - (vf32){0}; }
INLINE vi32 vi32_splat(int32_t value) { return value + (vi32){0}; }
INLINE vi32 vi32_load_splat(const void *from) {
    int32_t value;
    memcpy(&value, from, sizeof value);
    return vi32_splat(value);
}
INLINE vi32 vi32_iota(void) {
    static const int32_t counting[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return (vi32)vu8_load(counting);
}

INLINE vf32 vf32_from_i32(vi32 v) { return __builtin_convertvector(v, vf32); }
INLINE vf32 vf32_abs(vf32 v) { return (vf32)((vi32)v & INT32_MAX); }
INLINE vi32 vi32_select(vi32 mask, vi32 yes, vi32 no) { return (mask & yes) | (~mask & no); }
INLINE vf32 vf32_select(vi32 mask, vf32 yes, vf32 no) {
    return (vf32)vi32_select(mask, (vi32)yes, (vi32)no);
}

INLINE vu8 vu8_select(vu8 mask, vu8 yes, vu8 no) { return (mask & yes) | (~mask & no); }

/* These work on signed integers of `size` bytes, which should be a constant. */
#define BY_SIZE(size, a, operator, b)                                                              \
    ((size) == 1   ? (vu8)((vi8)(a) operator(vi8)(b))                                              \
     : (size) == 2 ? (vu8)((vi16)(a) operator(vi16)(b))                                            \
     : (size) == 4 ? (vu8)((vi32)(a) operator(vi32)(b))                                            \
                   : (vu8)((vi64)(a) operator(vi64)(b)))
INLINE vu8 vec_greater(int size, vu8 a, vu8 b) { return BY_SIZE(size, a, >, b); }
INLINE vu8 vec_equal(int size, vu8 a, vu8 b) { return BY_SIZE(size, a, ==, b); }
INLINE vu8 vec_subtract(int size, vu8 a, vu8 b) { return BY_SIZE(size, a, -, b); }
#undef BY_SIZE

INLINE vu8 vec_splat(int size, int64_t value) {
    return size == 1   ? (vu8)((int8_t)value + (vi8){0})
           : size == 2 ? (vu8)((int16_t)value + (vi16){0})
           : size == 4 ? (vu8)vi32_splat((int32_t)value)
                       : (vu8)(value + (vi64){0});
}

typedef enum { MAX_SIGNED, MIN_SIGNED, MAX_UNSIGNED } extreme_kind;

/* vec_extreme, for a size that has no instruction. */
INLINE vu8 vec_extreme_by_comparing(extreme_kind kind, int size, vu8 a, vu8 b) {
    const vu8 flip =
        kind == MAX_UNSIGNED ? vec_splat(size, INT64_MIN >> (64 - 8 * size)) : (vu8){0};
    const vu8 greater = vec_greater(size, a ^ flip, b ^ flip);
    return kind == MIN_SIGNED ? vu8_select(greater, b, a) : vu8_select(greater, a, b);
}
