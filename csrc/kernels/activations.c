#include "kernels/activations.h"

#include "quant/encode.h"

/* Lane i of `codes` is a sum of codes whose places are i modulo 4. */
INLINE void summarise(vi32 codes, int centre, float unit, int32_t *seed, float *sum) {
    const vu32 quad = vec_fold_quads(FOLD_SUM_I32, (vu32)codes);
    const vi32 pairs = (vi32)(quad + (vu32)((vu64)quad >> 32));
    const uint32_t first = pairs[0], last = pairs[2];
    *seed = has_wide_seeds(centre) ? -centre * (first + last)
                                   : (uint16_t)(-centre * first) | (-centre * last) << 16;
    *sum = (int32_t)(first + last) * unit;
}

INLINE void quantize_spans(int span, activation_format format, const float *values, int64_t count,
                           activation_group *group) {
    const float least = LEAST_RANGE;
    for (const float *end = values + count; values < end;) {
        const float largest = largest_magnitude(values, span)[0];
        const float inverse = 127 / (largest < least ? least : largest);
        const float scale = (largest && largest < least ? least : largest) * (1.0f / 127);
        for (int first = 0; first < span; first += 32, values += 32, group++) {
            vi32 halves[2] = {0};
            UNROLL
            for (int i = 0; i < 32; i += LANES) {
                const vi32 codes = vi32_round(vf32_load(values + i) * inverse);
                write_codes((uint8_t *)group->codes + i, codes);
                halves[i / 16] = (vi32)((vu32)halves[i / 16] + (vu32)codes);
            }
            const float unit = span == 32 ? scale : 1;
            if (format.sub_block == 32)
                halves[0] = (vi32)((vu32)halves[0] + (vu32)halves[1]);
            else
                summarise(halves[1], format.centre, unit, &group->seeds[1], &group->sums[1]);
            summarise(halves[0], format.centre, unit, &group->seeds[0], &group->sums[0]);
            group->scale = scale;
        }
    }
}

/* The order in which read_adjacent gives the weights: a code from each of four bytes in turn. */
INLINE void deal_codes(int per_byte, activation_group *group, int64_t count) {
    for (; count; count -= 32, group++) {
        int8_t codes[32];
        memcpy(codes, group->codes, 32);
        UNROLL
        for (int i = 0; i < 32; i++) {
            const int place = i % (4 * per_byte);
            group->codes[i] = codes[i - place + place % 4 * per_byte + place / 4];
        }
    }
}

void quantize_activations(activation_format format, const float *values, int64_t count,
                          activation_group *groups) {
    if (format.span == 32)
        quantize_spans(32, format, values, count, groups);
    else
        quantize_spans(256, format, values, count, groups);
    if (format.adjacent_codes == 4) deal_codes(4, groups, count);
    if (format.adjacent_codes == 8) deal_codes(8, groups, count);
}

void activations_to_q8_0(const float *values, int64_t count, uint8_t *blocks) {
    for (int64_t first = 0; first < count; first += 32, blocks += type_bytes(TYPE_q8_0)) {
        activation_group group;
        quantize_spans(32, (activation_format){.span = 32, .sub_block = 32}, values + first, 32,
                       &group);
        write_f16(blocks, group.scale);
        memcpy(blocks + 2, group.codes, 32);
    }
}
