/* What every layer of the core shares. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* A routine that is specialised by inlining it with constant arguments. */
#define INLINE static inline __attribute__((always_inline))
#define NOINLINE __attribute__((noinline))
/* Before a loop with a constant count, so that the arrays it indexes can live in registers. */
#if defined(SIM_KEEP_LOOPS) /* for builds that take minutes to compile unrolled kernels */
#define UNROLL
#ifndef __clang__ /* gcc then cannot see that a loop fills an array; other builds check */
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#elif defined(__clang__) /* plain `unroll` acts before inlining makes the count constant */
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 32")
#endif
#ifdef __SANITIZE_ADDRESS__ /* gcc warns that it drops the hint from a loop with checks in it */
#define NO_UNROLL
#else
#define NO_UNROLL _Pragma("GCC unroll 1")
#endif

#define JOIN_(a, b) a##_##b
#define JOIN(a, b) JOIN_(a, b)
#define STRING_(a) #a
#define STRING(a) STRING_(a)
/* ops/ and kernels/ are compiled once per instruction set. This follows the declaration of each of
 * their external names, and gives the symbol the target's suffix. */
#define PER_TARGET(name) __asm__(STRING(JOIN(name, SIM_TARGET)))

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof(array)[0]))

enum { CACHE_LINE = 64 };

INLINE int64_t min64(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t max64(int64_t a, int64_t b) { return a > b ? a : b; }
INLINE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
INLINE int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

/* Takes the lowest digit off a number that counts through several ranges at once. */
INLINE int64_t take_digit(int64_t *number, int64_t base) {
    if (base == 1) return 0;
    const int64_t digit = *number % base;
    *number /= base;
    return digit;
}

/* For data that is used much later. It goes to L2 only, since a fetch into L1 holds one of that
 * cache's few miss buffers all the way to memory. */
INLINE void fetch_line(const void *address) { __builtin_prefetch(address, 0, 2); }
