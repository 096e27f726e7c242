#include "kernels/activations.h"

#include <stdlib.h>

#include "quant/encode.h"

enum { GROUP_VECTORS = 32 / LANES, SCALE_VECTORS = (SEGMENT_GROUPS + LANES - 1) / LANES };

enum { BATCH = 8 * SEGMENT };

INLINE activation_segment *nth_segment(char *first, int64_t n, int64_t stride) {
    return (activation_segment *)(first + n * stride);
}

/* The largest magnitude in each group's span. Compared as integers, a NaN is the largest. */
INLINE void find_ranges(int span, const float *values, vf32 ranges[SCALE_VECTORS]) {
    vu32 largest[SCALE_VECTORS * LANES] = {0};
    UNROLL
    for (int g = 0; g < SEGMENT_GROUPS; g++) {
        UNROLL
        for (int i = 0; i < GROUP_VECTORS; i++) {
            const vu32 size = (vu32)vf32_abs(vf32_load(values + 32 * g + i * LANES));
            largest[g] = i ? vec_combine(FOLD_MAX_I32, largest[g], size) : size;
        }
    }
    if (span == 32) {
        UNROLL
        for (int i = 0; i < SCALE_VECTORS; i++)
            ranges[i] = (vf32)vec_fold_each(FOLD_MAX_I32, largest + i * LANES);
        return;
    }
    UNROLL
    for (int g = 1; g < SEGMENT_GROUPS; g++)
        largest[0] = vec_combine(FOLD_MAX_I32, largest[0], largest[g]);
    UNROLL
    for (int i = 0; i < SCALE_VECTORS; i++) ranges[i] = (vf32)vec_fold(FOLD_MAX_I32, largest[0]);
}

INLINE vf32 inverse_for(vf32 range) {
    const vf32 least = vf32_splat(LEAST_RANGE);
    return 127 / vf32_if_less(range, least, least, range);
}

INLINE vf32 scale_for(vf32 range) {
    const vf32 least = vf32_splat(LEAST_RANGE);
    return (vf32)((vi32)(vf32_if_less(range, least, least, range) * (1.0f / 127)) & (range != 0));
}

static void find_scales(int span, const float *values, float *scales, float *inverses) {
    vf32 ranges[SCALE_VECTORS], found[2][SCALE_VECTORS];
    find_ranges(span, values, ranges);
    UNROLL
    for (int i = 0; i < SCALE_VECTORS; i++)
        found[0][i] = scale_for(ranges[i]), found[1][i] = inverse_for(ranges[i]);
    memcpy(scales, found[0], SEGMENT_GROUPS * sizeof(float));
    memcpy(inverses, found[1], SEGMENT_GROUPS * sizeof(float));
}

static void round_codes(const float *values, const float *inverses, int8_t *restrict to) {
    UNROLL
    for (int first = 0; first < SEGMENT; first += VEC_BYTES) {
        vi32 codes[4];
        UNROLL
        for (int i = 0; i < 4; i++) {
            const int at = first + i * LANES;
            codes[i] = vi32_round(vf32_load(values + at) * inverses[at / 32]);
        }
        vu8_store(to + first, (vu8)vi8_from_i32(codes));
    }
}

/* Rounds a group that is not part of a whole segment, and gives its scale. */
INLINE float round_group(const float *values, uint8_t *codes) {
    const vf32 range = largest_magnitude(values, 32), inverse = inverse_for(range);
    vi32 rounded[GROUP_VECTORS];
    UNROLL
    for (int i = 0; i < GROUP_VECTORS; i++)
        rounded[i] = vi32_round(vf32_load(values + i * LANES) * inverse);
    write_codes(codes, rounded);
    return scale_for(range)[0];
}

/* Writes the codes and scales of `count` values, at most BATCH, to segments `stride` bytes apart.
 * Each step is taken for all of them in turn, since one segment's steps wait for each other. */
INLINE void round_batch(int span, const float *values, int64_t count, char *to, int64_t stride) {
    float inverses[BATCH / SEGMENT][SEGMENT_GROUPS];
    const int64_t whole = count / SEGMENT;
    for (int64_t i = 0; i < whole; i++)
        find_scales(span, values + i * SEGMENT, nth_segment(to, i, stride)->scales, inverses[i]);
    for (int64_t i = 0; i < whole; i++)
        round_codes(values + i * SEGMENT, inverses[i], nth_segment(to, i, stride)->codes);
    if (count % SEGMENT == 0) return;
    activation_segment *last = nth_segment(to, whole, stride);
    memset(last, 0, offsetof(activation_segment, sums));
    for (int64_t g = 0; g < count % SEGMENT / 32; g++)
        last->scales[g] =
            round_group(values + whole * SEGMENT + 32 * g, (uint8_t *)last->codes + 32 * g);
}

/* The order in which read_adjacent gives the weights: a code from each of four bytes in turn. */
INLINE void deal_codes(int per_byte, int8_t *codes) {
    int8_t given[SEGMENT];
    memcpy(given, codes, SEGMENT);
    for (int first = 0; first < SEGMENT; first += 4 * per_byte) {
        UNROLL
        for (int i = 0; i < 4 * per_byte; i++)
            codes[first + i] = given[first + i % 4 * per_byte + i / 4];
    }
}

/* Sums of codes, as vi32_dot_codes splits them where it is not wide: the low half of a word has the
 * first two of every four codes, and the high half the last two. Each code counts 128 more, so that
 * no half borrows from the other. */
typedef struct {
    uint32_t of_8[SEGMENT / 8], of_16[SEGMENT / 16], of_32[SEGMENT / 32];
} split_sums;

INLINE void add_neighbours(const uint32_t *restrict words, int count, uint32_t *restrict sums) {
    NO_UNROLL /* or it is no longer vectorised */
    for (int i = 0; i < count; i++) sums[i] = words[2 * i] + words[2 * i + 1];
}

/* With `magnitudes` it adds those instead, as they are. */
INLINE void add_codes(const int8_t *codes, bool magnitudes, split_sums *sums) {
    uint32_t of_4[SEGMENT / 4];
    UNROLL
    for (int i = 0; i < SEGMENT; i += VEC_BYTES) {
        const vu8 bytes = vu8_load(codes + i);
        const vu16 pairs = (vu16)(magnitudes ? vec_max_signed(1, bytes, -bytes) : bytes ^ 128);
        vu8_store(of_4 + i / 4, (vu8)((pairs & 255) + (pairs >> 8)));
    }
    add_neighbours(of_4, SEGMENT / 8, sums->of_8);
    add_neighbours(sums->of_8, SEGMENT / 16, sums->of_16);
    add_neighbours(sums->of_16, SEGMENT / 32, sums->of_32);
}

INLINE int32_t whole_sum(uint32_t split, int length) {
    return (int32_t)((split & 0xFFFF) + (split >> 16)) - 128 * length;
}

INLINE void write_seeds(int centre, int run, const uint32_t *restrict sums,
                        int32_t *restrict seeds) {
    const int runs = SEGMENT / run;
    NO_UNROLL
    for (int i = 0; i < runs; i++) {
        const uint32_t low = centre * (64 * run - (sums[i] & 0xFFFF));
        const uint32_t high = centre * (64 * run - (sums[i] >> 16));
        seeds[i] = VEC_DOT_WIDE ? low + high : (low & 0xFFFF) | high << 16;
    }
}

INLINE void write_sums(int sub_block, const uint32_t *restrict sums, int16_t *restrict to) {
    const int subs = SEGMENT / sub_block;
    NO_UNROLL
    for (int i = 0; i < subs; i++) to[i] = whole_sum(sums[i], sub_block);
}

/* Whether half of a long run may leave 16 bits. Codes reach `centre` either way, or else 32. */
INLINE uint32_t may_overflow(int centre, int length, uint32_t sum, uint32_t magnitude) {
    const int32_t one_sign = (magnitude + abs((int32_t)sum - 64 * length)) / 2;
    return (centre ? centre * (int32_t)magnitude : 32 * one_sign) > INT16_MAX;
}

INLINE void write_long_runs(int centre, int length, const split_sums *all, activation_segment *to) {
    split_sums sizes;
    add_codes(to->codes, true, &sizes);
    const uint32_t *sums = length == 16 ? all->of_16 : all->of_32;
    const uint32_t *magnitudes = length == 16 ? sizes.of_16 : sizes.of_32;
    uint32_t risks[SEGMENT / 16];
    const int runs = SEGMENT / length;
    NO_UNROLL
    for (int i = 0; i < runs; i++)
        risks[i] = may_overflow(centre, length, sums[i] & 0xFFFF, magnitudes[i] & 0xFFFF) |
                   may_overflow(centre, length, sums[i] >> 16, magnitudes[i] >> 16);
    NO_UNROLL
    for (int g = 0; g < SEGMENT_GROUPS; g++)
        to->risks[g] = length == 16 ? risks[2 * g] | risks[2 * g + 1] : risks[g];
    if (centre) write_seeds(centre, length, sums, to->long_seeds);
}

INLINE void summarise(activation_format format, activation_segment *restrict to) {
    split_sums sums;
    add_codes(to->codes, false, &sums);
    if (format.span == 32) {
        NO_UNROLL
        for (int g = 0; g < SEGMENT_GROUPS; g++)
            to->scaled_sums[g] = whole_sum(sums.of_32[g], 32) * to->scales[g];
    } else if (format.sub_block == 32) {
        write_sums(32, sums.of_32, to->sums);
    } else {
        write_sums(16, sums.of_16, to->sums);
    }
    if (!VEC_DOT_WIDE && has_long_runs(format)) {
        if (format.run == 8) write_long_runs(format.centre, 16, &sums, to);
        if (format.run == 16) write_long_runs(format.centre, 32, &sums, to);
    }
    if (!format.centre) return;
    if (format.run == 8) write_seeds(format.centre, 8, sums.of_8, to->seeds);
    if (format.run == 16) write_seeds(format.centre, 16, sums.of_16, to->seeds);
    if (format.run == 32) write_seeds(format.centre, 32, sums.of_32, to->seeds);
}

INLINE void widen_codes(activation_segment *to) {
    for (int i = 0; i < SEGMENT; i += VEC_BYTES / 2)
        vu8_store(to->short_codes + i, (vu8)vi16_from_i8((vi8)vu8_load_half(to->codes + i)));
}

void quantize_activations(activation_format format, const float *values, int64_t count, void *to) {
    const int64_t stride = segment_size(format);
    for (int64_t first = 0; first < count; first += BATCH) {
        const int64_t length = min64(BATCH, count - first);
        char *batch = (char *)to + first / SEGMENT * stride;
        round_batch(format.span, values + first, length, batch, stride);
        for (int64_t i = 0; i < ceil_div(length, SEGMENT); i++) {
            activation_segment *segment = nth_segment(batch, i, stride);
            if (format.adjacent_codes == 4) deal_codes(4, segment->codes);
            if (format.adjacent_codes == 8) deal_codes(8, segment->codes);
            summarise(format, segment);
            if (format.widened) widen_codes(segment);
        }
    }
}

void activations_to_q8_0(const float *values, int64_t count, uint8_t *blocks) {
    const int size = type_bytes(TYPE_q8_0);
    for (; count >= SEGMENT; count -= SEGMENT, values += SEGMENT) {
        activation_segment segment;
        round_batch(32, values, SEGMENT, (char *)&segment, 0);
        for (int g = 0; g < SEGMENT_GROUPS; g++, blocks += size) {
            write_f16(blocks, segment.scales[g]);
            memcpy(blocks + 2, segment.codes + 32 * g, 32);
        }
    }
    for (; count > 0; count -= 32, values += 32, blocks += size)
        write_f16(blocks, round_group(values, blocks + 2));
}
