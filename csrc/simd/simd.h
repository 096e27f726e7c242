/* The vector layer: the target's primitives, and what follows from them on every target. */
#pragma once

#include <math.h>

#include SIM_SIMD_HEADER

#if !VEC_WIDENING_LOADS
INLINE vf32 vf32_load_f16(const void *from) { return vf32_from_f16((vu16)vu8_load_half(from)); }
INLINE vu32 vu32_load_u16(const void *from) { return vu32_from_u16((vu16)vu8_load_half(from)); }
#endif

#ifndef VEC_DOT_PAIRS
/* vi32_dot_codes twice on the same bytes. The compiler may not regroup the sums. */
INLINE void vi32_dot_codes_pair(vi32 partials[2], const vu8 codes[2], vi8 x) {
    UNROLL
    for (int i = 0; i < 2; i++) {
        vi32 sum = vi32_dot_codes(partials[i], codes[i], x);
        VEC_OPAQUE(sum);
        partials[i] = sum;
    }
}
#endif

INLINE vu8 vec_max_signed(int size, vu8 a, vu8 b) { return vec_extreme(MAX_SIGNED, size, a, b); }

INLINE bool vi32_any(vi32 mask) { return !vi32_is_zero(mask); }

/* `v` with `fill` in the lanes from `count` on. */
INLINE vf32 vf32_pad(vf32 v, int64_t count, float fill) {
    return vf32_select(vi32_iota() < (int32_t)count, v, vf32_splat(fill));
}

INLINE vf32 vf32_from_bf16(vu16 halves) { return (vf32)(vu32_from_u16(halves) << 16); }

/* To nearest, ties to even. */
INLINE vu16 vf32_to_bf16(vf32 v) {
    const vu32 bits = (vu32)v, rounded = bits + 0x7FFF + (bits >> 16 & 1);
    const vi32 quiet = vi32_select(v != v, (vi32)(bits | 0x400000), (vi32)rounded);
    return vu16_from_u32((vu32)quiet >> 16);
}

/* Transposes the 4 x 4 lanes in each quad of four vectors. */
INLINE void vu32_transpose_quads(vu32 v[4]) {
    const vu32 low01 = vu32_zip_low(v[0], v[1]), high01 = vu32_zip_high(v[0], v[1]);
    const vu32 low23 = vu32_zip_low(v[2], v[3]), high23 = vu32_zip_high(v[2], v[3]);
    v[0] = vu32_join_low(low01, low23);
    v[1] = vu32_join_high(low01, low23);
    v[2] = vu32_join_low(high01, high23);
    v[3] = vu32_join_high(high01, high23);
}

INLINE void vu32_exchange_quads(vu32 v[LANES], int span) {
    UNROLL
    for (int pair = 0; pair < LANES / 2; pair++) {
        const int i = pair / span * 2 * span + pair % span;
        const vu32 a = v[i], b = v[i + span];
        v[i] = vu32_even_quads(a, b);
        v[i + span] = vu32_odd_quads(a, b);
    }
}

INLINE void vu32_transpose(vu32 v[LANES]) {
    UNROLL
    for (int i = 0; i < LANES; i += 4) vu32_transpose_quads(v + i);
    if (LANES > 4) vu32_exchange_quads(v, 4);
    if (LANES > 8) vu32_exchange_quads(v, 8);
}

/* Lane r of columns[c] is the 32-bit word c of row r, for four words of LANES rows. */
INLINE void vu32_load_columns(vu32 columns[4], const char *rows, int64_t stride) {
    UNROLL
    for (int i = 0; i < 4; i++) columns[i] = vu32_load_quads(rows + i * stride, 4 * stride);
    vu32_transpose_quads(columns);
}

typedef enum { FOLD_SUM, FOLD_MAX, FOLD_MIN, FOLD_SUM_I32, FOLD_MAX_I32 } fold_kind;

INLINE vu32 vec_combine(fold_kind kind, vu32 a, vu32 b) {
    switch (kind) {
    case FOLD_SUM:
        return (vu32)((vf32)a + (vf32)b);
    case FOLD_MAX:
        return (vu32)vf32_max((vf32)a, (vf32)b);
    case FOLD_MIN:
        return (vu32)vf32_min((vf32)a, (vf32)b);
    case FOLD_MAX_I32:
        return (vu32)vi32_max((vi32)a, (vi32)b);
    default:
        return a + b;
    }
}

/* Every quad of the result is the fold of v's quads. */
INLINE vu32 vec_fold_quads(fold_kind kind, vu32 v) {
    UNROLL
    for (int span = 4; span < LANES; span *= 2)
        v = vec_combine(kind, vu32_even_quads(v, v), vu32_odd_quads(v, v));
    return v;
}

/* Every lane of the result is the fold of v's lanes. */
INLINE vu32 vec_fold(fold_kind kind, vu32 v) {
    v = vec_fold_quads(kind, v);
    UNROLL
    for (int i = 0; i < 2; i++) v = vec_combine(kind, vu32_zip_low(v, v), vu32_zip_high(v, v));
    return v;
}

/* Lane i of the result is the fold of v[i]'s lanes: far cheaper than LANES folds. */
INLINE vu32 vec_fold_each(fold_kind kind, const vu32 v[LANES]) {
    vu32 quads[LANES / 4];
    UNROLL
    for (int i = 0; i < LANES / 4; i++, v += 4) {
        const vu32 a = vec_combine(kind, vu32_zip_low(v[0], v[1]), vu32_zip_high(v[0], v[1]));
        const vu32 b = vec_combine(kind, vu32_zip_low(v[2], v[3]), vu32_zip_high(v[2], v[3]));
        quads[i] = vec_combine(kind, vu32_join_low(a, b), vu32_join_high(a, b));
    }
    UNROLL
    for (int count = LANES / 8; count > 0; count /= 2) {
        UNROLL
        for (int i = 0; i < count; i++) {
            const vu32 a = quads[2 * i], b = quads[2 * i + 1];
            quads[i] = vec_combine(kind, vu32_even_quads(a, b), vu32_odd_quads(a, b));
        }
    }
    return quads[0];
}

INLINE float vf32_sum(vf32 v) { return ((vf32)vec_fold(FOLD_SUM, (vu32)v))[0]; }
INLINE float vf32_largest(vf32 v) { return ((vf32)vec_fold(FOLD_MAX, (vu32)v))[0]; }
INLINE float vf32_smallest(vf32 v) { return ((vf32)vec_fold(FOLD_MIN, (vu32)v))[0]; }
