/* The steps that the quantizers of 32-element blocks share. A NaN among the values gives a NaN
 * scale, so it is not lost. */
#pragma once

#include "quant/format.h"

/* The largest magnitude of `count` values, a multiple of LANES, in every lane. Compared as
 * integers, a NaN is the largest. */
INLINE vf32 largest_magnitude(const float *values, int count) {
    vi32 largest = (vi32)vf32_abs(vf32_load(values));
    for (int i = LANES; i < count; i += LANES)
        largest = vi32_max(largest, (vi32)vf32_abs(vf32_load(values + i)));
    return (vf32)vec_fold(FOLD_MAX_I32, (vu32)largest);
}

/* The first value of the largest magnitude. */
INLINE float signed_peak(const float values[32]) {
    const vf32 largest = largest_magnitude(values, 32);
    if (largest[0] == 0) return 0;
    for (;; values += LANES) {
        const uint64_t found =
            vu8_top_bits((vu8)((vi32)vf32_abs(vf32_load(values)) == (vi32)largest));
        if (found) return values[__builtin_ctzll(found) / 4];
    }
}

INLINE float inverse_or_zero(float scale) { return scale ? 1 / scale : 0; }

INLINE void write_f16(uint8_t *to, float value) {
    const vu16 halves = vf32_to_f16(vf32_splat(value));
    memcpy(to, &halves, 2);
}

INLINE void write_codes(uint8_t *to, vi32 codes) {
    const vu8 bytes = vu8_from_u32((vu32)codes);
    memcpy(to, &bytes, LANES);
}

/* Drops the fraction of `v`, held within [low, high]. */
INLINE vi32 truncate_within(vf32 v, float low, float high) {
    return __builtin_convertvector(vf32_min(vf32_max(v, vf32_splat(low)), vf32_splat(high)), vi32);
}

INLINE void round_to_codes(const float values[32], float least, float scale, int zero, int top,
                           uint8_t codes[32]) {
    const float inverse = inverse_or_zero(scale);
    for (int i = 0; i < 32; i += LANES) {
        const vf32 steps = (vf32_load(values + i) - least) * inverse + (zero + 0.5f);
        write_codes(codes + i, truncate_within(steps, 0, top));
    }
}

/* Codes about a middle zero, the peak on code 0. Writes the f16 scale. */
INLINE void encode_symmetric(const float values[32], int bits, uint8_t *header, uint8_t codes[32]) {
    const int zero = 1 << (bits - 1);
    const float scale = signed_peak(values) / -zero;
    write_f16(header, scale);
    round_to_codes(values, 0, scale, zero, 2 * zero - 1, codes);
}

/* Codes from the least value to the greatest. Writes the f16 scale and offset. */
INLINE void encode_range(const float values[32], int bits, uint8_t *header, uint8_t codes[32]) {
    vf32 low = vf32_load(values), high = low;
    for (int i = LANES; i < 32; i += LANES) {
        low = vf32_min(low, vf32_load(values + i));
        high = vf32_max(high, vf32_load(values + i));
    }
    const int top = (1 << bits) - 1;
    const float least = vf32_smallest(low);
    const float scale =
        isnan(largest_magnitude(values, 32)[0]) ? NAN : (vf32_largest(high) - least) / top;
    write_f16(header, scale);
    write_f16(header + 2, least);
    round_to_codes(values, least, scale, 0, top, codes);
}

INLINE void write_nibbles(uint8_t *to, const uint8_t codes[32]) {
    for (int i = 0; i < 16; i++) to[i] = (codes[i] & 15) | codes[i + 16] << 4;
}

INLINE void write_fifth_bits(uint8_t *to, const uint8_t codes[32]) {
    uint32_t bits = 0;
    for (int i = 0; i < 32; i += 16)
        bits |= (uint32_t)(vu8_top_bits((vu8)((vu32)vu8_load_quad(codes + i) << 3)) & 0xFFFF) << i;
    memcpy(to, &bits, 4);
}
