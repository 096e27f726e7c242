/* The steps that the quantizers of 32-element blocks share. A NaN among the values gives a NaN
 * scale, so it is not lost. */
#pragma once

#include "quant/format.h"

/* The largest magnitude that each lane meets in `count` values, a multiple of LANES. Compared as
 * integers, a NaN is the largest. */
INLINE vi32 largest_in_lanes(const float *values, int count) {
    vi32 largest = (vi32)vf32_abs(vf32_load(values));
    for (int i = LANES; i < count; i += LANES)
        largest = vi32_max(largest, (vi32)vf32_abs(vf32_load(values + i)));
    return largest;
}

/* The largest of those, in every lane. */
INLINE vf32 largest_magnitude(const float *values, int count) {
    return (vf32)vec_fold(FOLD_MAX_I32, (vu32)largest_in_lanes(values, count));
}

/* Bit i is the top bit of byte i, once that is shifted up. */
INLINE uint32_t top_bits(const uint8_t bytes[32], int shift) {
    if (VEC_BYTES == 32) return (uint32_t)vu8_top_bits((vu8)((vu32)vu8_load(bytes) << shift));
    uint32_t bits = 0;
    for (int i = 0; i < 32; i += 16)
        bits |= (uint32_t)(vu8_top_bits((vu8)((vu32)vu8_load_quad(bytes + i) << shift)) & 0xFFFF)
                << i;
    return bits;
}

/* Each code must fit a signed byte. */
INLINE void write_codes(uint8_t to[32], const vi32 codes[32 / LANES]) {
    enum { BYTES = VEC_BYTES < 32 ? VEC_BYTES : 32, VECTORS = BYTES / LANES };
    UNROLL
    for (int i = 0; i < 32; i += BYTES, codes += VECTORS) {
        const vi8 bytes =
            vi8_from_i32((vi32[4]){codes[0], codes[1], codes[VECTORS - 2], codes[VECTORS - 1]});
        memcpy(to + i, &bytes, BYTES);
    }
}

/* The first value of the largest magnitude. */
INLINE float signed_peak(const float values[32]) {
    const vf32 largest = largest_magnitude(values, 32);
    vi32 matches[32 / LANES];
    UNROLL
    for (int i = 0; i < 32; i += LANES)
        matches[i / LANES] = (vi32)vf32_abs(vf32_load(values + i)) == (vi32)largest;
    uint8_t bytes[32];
    write_codes(bytes, matches);
    return values[__builtin_ctz(top_bits(bytes, 0))] + 0.0f; /* a zero has no sign */
}

INLINE float inverse_or_zero(float scale) { return scale ? 1 / scale : 0; }

INLINE void write_f16(uint8_t *to, float value) {
    const vu16 halves = vf32_to_f16(vf32_splat(value));
    memcpy(to, &halves, 2);
}

/* Drops the fraction of `v`, held within [low, high]. */
INLINE vi32 truncate_within(vf32 v, float low, float high) {
    return __builtin_convertvector(vf32_min(vf32_max(v, vf32_splat(low)), vf32_splat(high)), vi32);
}

INLINE void round_to_codes(const float values[32], float least, float scale, int zero, int top,
                           uint8_t codes[32]) {
    const float inverse = inverse_or_zero(scale);
    vi32 wide[32 / LANES];
    UNROLL
    for (int i = 0; i < 32; i += LANES) {
        const vf32 steps = (vf32_load(values + i) - least) * inverse + (zero + 0.5f);
        wide[i / LANES] = truncate_within(steps, 0, top);
    }
    write_codes(codes, wide);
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
    const vu32 low = (vu32)vu8_load_quad(codes), high = (vu32)vu8_load_quad(codes + 16);
    const vu32 pairs = (low & 0x0F0F0F0F) | (high << 4 & 0xF0F0F0F0);
    memcpy(to, &pairs, 16);
}

INLINE void write_fifth_bits(uint8_t *to, const uint8_t codes[32]) {
    const uint32_t bits = top_bits(codes, 3);
    memcpy(to, &bits, 4);
}
