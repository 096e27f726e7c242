/* The lanes of a vf32 in double precision, for sums that cancel or run long. */
#pragma once

#include "simd/simd.h"

enum { HALF_LANES = LANES / 2 };

typedef struct {
    vf64 low, high;
} vwide;

/* Twice a register's width, so never an argument or a result. */
typedef double wide_lanes __attribute__((vector_size(2 * VEC_BYTES)));

typedef union {
    wide_lanes lanes;
    vwide halves;
} wide_views;

INLINE vwide vwide_from_f32(vf32 v) {
    return (wide_views){.lanes = __builtin_convertvector(v, wide_lanes)}.halves;
}

INLINE vf32 vwide_to_f32(vwide v) {
    return __builtin_convertvector((wide_views){.halves = v}.lanes, vf32);
}

INLINE vwide vwide_load(const double *from) {
    return (vwide){(vf64)vu8_load(from), (vf64)vu8_load(from + HALF_LANES)};
}

INLINE void vwide_store(double *to, vwide v) {
    vu8_store(to, (vu8)v.low);
    vu8_store(to + HALF_LANES, (vu8)v.high);
}

INLINE vwide vwide_add(vwide sum, vf32 v) {
    const vwide wide = vwide_from_f32(v);
    return (vwide){sum.low + wide.low, sum.high + wide.high};
}

INLINE vi64 vi64_iota(void) {
    static const int64_t counting[] = {0, 1, 2, 3, 4, 5, 6, 7};
    return (vi64)vu8_load(counting);
}

/* Lane i is v[index[i] % HALF_LANES]. The indices should be constants. */
INLINE vf64 vf64_permute(vf64 v, vi64 index) {
#ifdef __clang__
    vf64 result = v;
    UNROLL
    for (int i = 0; i < HALF_LANES; i++) result[i] = v[index[i] & (HALF_LANES - 1)];
    return result;
#else
    return __builtin_shuffle(v, index);
#endif
}

INLINE double vwide_sum(vwide v) {
    vf64 sum = v.low + v.high;
    UNROLL
    for (int span = HALF_LANES / 2; span; span /= 2) sum += vf64_permute(sum, vi64_iota() ^ span);
    return sum[0];
}

/* Lane i is the sum of lanes 0 to i. */
INLINE vf64 vf64_running_sums(vf64 v) {
    UNROLL
    for (int span = 1; span < HALF_LANES; span *= 2)
        v += (vf64)((vi64)vf64_permute(v, vi64_iota() - span) & (vi64_iota() >= span));
    return v;
}

INLINE vf64 vf64_splat_last(vf64 v) { return vf64_permute(v, (vi64){0} + (HALF_LANES - 1)); }
