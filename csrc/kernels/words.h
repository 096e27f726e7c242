/* Products of plain types work on 32-bit words, each holding as many consecutive terms of a sum as
 * the target multiplies in one lane. */
#pragma once

#include "kernels/convert.h"

typedef enum {
    WORDS_F32,
    WORDS_BF16, /* only with VEC_DOT_BF16 */
    WORDS_INT,  /* four i8 with VEC_DOT_WIDE, else two i16 */
} word_kind;

/* Each kind with the stored types that it is read from. */
#if VEC_DOT_BF16
#define BF16_SOURCE(X) X(BF16, bf16)
#else
#define BF16_SOURCE(X)
#endif
#define WORD_SOURCES(X)                                                                            \
    X(F32, f32) X(F32, f16) X(F32, bf16) X(F32, f8_e4m3) X(INT, i8) BF16_SOURCE(X)

/* Rows of x as words, padded with zeros to whole vectors. With integers, the last word of each
 * stride is what cancels the weights' bias. */
typedef struct {
    const char *data;
    int64_t rows, stride;
    int64_t word_stride; /* only outer_product takes any but 4 */
} word_rows;

/* Where a kernel leaves its f32 or i32 results: one run for each row of x. */
typedef struct {
    char *data;
    int64_t stride;
    bool add; /* to what is there */
} sum_block;

INLINE int word_terms(word_kind kind) {
    return kind == WORDS_F32 ? 1 : kind == WORDS_INT && VEC_DOT_WIDE ? 4 : 2;
}

INLINE int64_t word_count(word_kind kind, int64_t terms) {
    return (terms + word_terms(kind) - 1) >> (word_terms(kind) / 2);
}

/* To be xored into weights, for a dot product that wants one side unsigned. */
INLINE uint32_t weight_bias(word_kind kind) {
    return kind == WORDS_INT ? VEC_DOT_BIAS * 0x01010101u : 0;
}

INLINE uint32_t bias_correction(word_kind kind, const char *row, int64_t stride) {
    return weight_bias(kind) ? ((const uint32_t *)(row + stride))[-1] : 0;
}

INLINE vu8 load_bytes(const char *from, int64_t size) {
    if (size == VEC_BYTES) return vu8_load(from);
    if (size == VEC_BYTES / 2) return vu8_load_half(from);
    if (size == 8) {
        uint64_t bytes;
        memcpy(&bytes, from, sizeof bytes);
        return (vu8)(bytes + (vu64){0});
    }
    return size == 16 ? vu8_load_quad(from) : (vu8)vf32_load_part(from, size / 4);
}

/* A vector of words from `count` adjacent terms, which are all that it holds if `whole`. */
INLINE vu32 words_load(word_kind kind, int type, const char *from, bool whole, int64_t count) {
    if (kind == WORDS_F32)
        return (vu32)(whole ? floats_load(type, from) : floats_load_part(type, from, count));
    const vu8 bytes = whole ? load_bytes(from, LANES * word_terms(kind) * type_bytes(type))
                            : vu8_load_part(from, count * type_bytes(type));
    return kind == WORDS_INT && !VEC_DOT_WIDE ? (vu32)vi16_from_i8((vi8)bytes) : (vu32)bytes;
}

INLINE vu32 words_multiply_add(word_kind kind, vu32 sum, vu32 w, vu32 x) {
#if VEC_DOT_BF16
    if (kind == WORDS_BF16) return (vu32)vf32_dot_bf16((vf32)sum, (vu16)w, (vu16)x);
#endif
    if (kind != WORDS_INT) return (vu32)vf32_fma((vf32)w, (vf32)x, (vf32)sum);
    if (VEC_DOT_WIDE) return (vu32)vi32_dot_bytes((vi32)sum, (vu8)w, (vi8)x);
    return (vu32)vi32_dot_i16((vi32)sum, (vi16)w, (vi16)x);
}

INLINE fold_kind sum_kind(word_kind kind) { return kind == WORDS_INT ? FOLD_SUM_I32 : FOLD_SUM; }
