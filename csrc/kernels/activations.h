/* Activations rounded to 8 bits, with what a product with block-type weights needs beside them. */
#pragma once

#include "quant/format.h"

/* Of values that are rounded together. Below it, the inverse of their scale would overflow. */
#define LEAST_RANGE 0x1p-119f

/* 32 elements. The second seed and sum are for sub-blocks of 16. */
typedef struct {
    int8_t codes[32];
    /* Where a sub-block's dot product starts, so that the weights' codes need no centring. */
    int32_t seeds[2];
    /* Of a sub-block's codes, for the weights' offsets; times `scale` when the span is 32. */
    float sums[2];
    float scale;
} activation_group;

typedef struct {
    uint16_t span; /* elements that share a scale */
    uint8_t sub_block, centre;
    uint8_t adjacent_codes; /* of the weights, whose order the codes then follow */
} activation_format;

/* What the seeds take off each code. Where dot products are summed in 16 bits, they wrap on the
 * way but end in range if the centred codes are small enough: 16 products of at most 16 x 127, or 8
 * of 32 x 127, stay within 32,512. So there, 5-bit codes that start at zero are centred too. */
INLINE int code_centre(const block_format *format) {
    if (format->code_bits == 8) return VEC_DOT_BIAS;
    return format->zero || VEC_DOT_WIDE || format->code_bits < 5 ? format->zero : 16;
}

/* Wider codes than those are added in 32 bits after each step, and so are their seeds. */
INLINE bool has_wide_seeds(int centre) { return VEC_DOT_WIDE || centre > 32; }

INLINE int activation_span(const block_format *format) {
    return type_elements(format->type) == 256 ? 256 : 32;
}

INLINE activation_format activations_for(const block_format *format) {
    return (activation_format){activation_span(format), format->sub_block, code_centre(format),
                               format->adjacent_codes};
}

/* `count` is a multiple of the span. A NaN or an infinity makes its span's scale one too. */
void quantize_activations(activation_format format, const float *values, int64_t count,
                          activation_group *groups) PER_TARGET(quantize_activations);

/* The same rounding, stored as q8_0 blocks. */
void activations_to_q8_0(const float *values, int64_t count, uint8_t *blocks)
    PER_TARGET(activations_to_q8_0);
