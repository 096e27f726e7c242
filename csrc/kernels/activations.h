/* Activations rounded to 8 bits, with what a product with block-type weights needs beside them. */
#pragma once

#include "kernels/panel.h"
#include "quant/format.h"

/* Of values that are rounded together. Below it, the inverse of their scale would overflow. */
#define LEAST_RANGE 0x1p-119f

typedef struct {
    uint16_t span; /* elements that share a scale: 32 or a segment */
    uint8_t sub_block;
    uint8_t run, centre;    /* see run_length and code_centre */
    uint8_t adjacent_codes; /* of the weights, whose order the codes then follow */
    bool widened;           /* see has_short_codes */
} activation_format;

/* 256 elements of a column; a shorter last one is padded with zeros. It ends where its format's
 * part of the last union does, so step through a column with segment_at. */
typedef struct {
    int8_t codes[SEGMENT];
    union {
        float scales[SEGMENT_GROUPS]; /* of each span */
        struct {
            float before_risks[2];
            uint8_t risks[SEGMENT_GROUPS]; /* not zero for a group whose long runs may overflow */
        };
    };
    /* For the weights' offsets. */
    union {
        int16_t sums[SEGMENT / 16];        /* span 256: of each sub-block's codes */
        float scaled_sums[SEGMENT_GROUPS]; /* span 32: of each group's values */
    };
    union {
        /* Where each run's dot product starts, so that the weights' codes need no centring. */
        struct {
            int32_t seeds[SEGMENT / 8], long_seeds[SEGMENT / 16];
        };
        int16_t short_codes[SEGMENT];
    };
} activation_segment;

INLINE int activation_span(const block_format *format) {
    return type_elements(format->type) == SEGMENT ? SEGMENT : 32;
}

/* Without a wide dot product, 8-bit weights are multiplied fastest in 16 bits. */
INLINE bool has_short_codes(const block_format *format) {
    return !VEC_DOT_WIDE && format->code_bits == 8;
}

/* What the seeds take off each code. Where dot products are summed in 16 bits, they wrap on the way
 * but end in range if the centred codes are small enough. So there, 5-bit codes that start at zero
 * are centred too, unless their offsets are integers, which could not make up for it. */
INLINE int code_centre(const block_format *format) {
    if (format->code_bits == 8) return VEC_DOT_BIAS;
    if (format->zero || VEC_DOT_WIDE) return format->zero;
    return format->code_bits == 5 && activation_span(format) == 32 ? 16 : 0;
}

/* The elements that vi32_dot_codes can take from one seed, before vi32_dot_total. Each 16-bit sum
 * has half of them: 16 products of at most 16 x 127 stay within 32,512, as do 8 of 32 x 127 and 4
 * of 64 x 127. */
INLINE int run_length(const block_format *format) {
    if (VEC_DOT_WIDE || format->code_bits == 8) return format->sub_block;
    const int largest = code_centre(format) ? code_centre(format) : (1 << format->code_bits) - 1;
    return largest > 32 ? 8 : largest > 16 ? 16 : format->sub_block;
}

/* That is the worst case. Most activations are far smaller than their span's largest, and allow
 * runs that are twice as long. */
INLINE bool has_long_runs(activation_format format) {
    return format.span == SEGMENT && format.run < format.sub_block;
}

INLINE activation_format activations_for(const block_format *format) {
    return (activation_format){.span = activation_span(format),
                               .sub_block = format->sub_block,
                               .run = run_length(format),
                               .centre = code_centre(format),
                               .adjacent_codes = format->adjacent_codes,
                               .widened = has_short_codes(format)};
}

/* Equal for formats whose rounded columns are the same. */
INLINE int64_t activation_key(activation_format format) {
    return (int64_t)format.span << 40 | (int64_t)format.widened << 32 |
           format.adjacent_codes << 24 | format.sub_block << 16 | format.run << 8 | format.centre;
}

INLINE int64_t segment_size(activation_format format) {
    const int64_t start = offsetof(activation_segment, seeds);
    if (format.widened) return start + SEGMENT * sizeof(int16_t);
    if (!format.centre) return start;
    if (!has_long_runs(format)) return start + SEGMENT / format.run * sizeof(int32_t);
    return offsetof(activation_segment, long_seeds) + SEGMENT / format.run / 2 * sizeof(int32_t);
}

/* The bytes that `count` rounded elements of a column take. */
INLINE int64_t rounded_size(activation_format format, int64_t count) {
    return ceil_div(count, SEGMENT) * segment_size(format);
}

INLINE const activation_segment *segment_at(activation_format format, const void *column,
                                            int64_t segment) {
    return (const activation_segment *)((const char *)column + segment * segment_size(format));
}

/* Rounds `count` elements, a multiple of the span, into rounded_size bytes at `to`. A column may be
 * rounded in parts, each of which starts a segment. A NaN or an infinity makes its span's scale one
 * too. */
void quantize_activations(activation_format format, const float *values, int64_t count, void *to)
    PER_TARGET(quantize_activations);

/* The same rounding, stored as q8_0 blocks. */
void activations_to_q8_0(const float *values, int64_t count, uint8_t *blocks)
    PER_TARGET(activations_to_q8_0);
