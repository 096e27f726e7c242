/* Element types. Their numbers are private to the core. */
#pragma once

#include "base.h"

/* name, elements per block, bytes per block */
#define PLAIN_TYPES(X)                                                                             \
    X(f32, 1, 4)                                                                                   \
    X(f16, 1, 2)                                                                                   \
    X(bf16, 1, 2)                                                                                  \
    X(f8_e4m3, 1, 1)                                                                               \
    X(f64, 1, 8)                                                                                   \
    X(i8, 1, 1)                                                                                    \
    X(i16, 1, 2)                                                                                   \
    X(i32, 1, 4)                                                                                   \
    X(i64, 1, 8)                                                                                   \
    X(u8, 1, 1)                                                                                    \
    X(u16, 1, 2)                                                                                   \
    X(u32, 1, 4)                                                                                   \
    X(u64, 1, 8)                                                                                   \
    X(bool, 1, 1)

/* Each block type has a header of its name in quant/. These can also be written, so have a
 * `<name>_quantize` there. */
#define CACHE_TYPES(X)                                                                             \
    X(q4_0, 32, 18)                                                                                \
    X(q4_1, 32, 20)                                                                                \
    X(q5_0, 32, 22)                                                                                \
    X(q5_1, 32, 24)                                                                                \
    X(q8_0, 32, 34)                                                                                \
    X(iq4_nl, 32, 18)                                                                              \
    X(mxfp4, 32, 17)

#define BLOCK_TYPES(X)                                                                             \
    CACHE_TYPES(X)                                                                                 \
    X(q2_K, 256, 84)                                                                               \
    X(q3_K, 256, 110)                                                                              \
    X(q4_K, 256, 144)                                                                              \
    X(q5_K, 256, 176)                                                                              \
    X(q6_K, 256, 210)                                                                              \
    X(iq4_xs, 256, 136)                                                                            \
    X(nvfp4, 64, 36)                                                                               \
    X(q1_0, 128, 18)                                                                               \
    X(q2_0, 64, 18)                                                                                \
    X(tq1_0, 256, 54)                                                                              \
    X(tq2_0, 256, 66)                                                                              \
    X(iq1_s, 256, 50)                                                                              \
    X(iq1_m, 256, 56)                                                                              \
    X(iq2_xxs, 256, 66)                                                                            \
    X(iq2_xs, 256, 74)                                                                             \
    X(iq2_s, 256, 82)                                                                              \
    X(iq3_xxs, 256, 98)                                                                            \
    X(iq3_s, 256, 110)

#define X(name, elements, bytes) TYPE_##name,
enum { PLAIN_TYPES(X) BLOCK_TYPES(X) TYPE_COUNT };
#undef X

typedef struct {
    const char *name;
    int elements, bytes;
} type_layout;

#define X(name, elements, bytes) {#name, elements, bytes},
static const type_layout type_layouts[TYPE_COUNT] = {PLAIN_TYPES(X) BLOCK_TYPES(X)};
#undef X

INLINE const char *type_name(int type) { return type_layouts[type].name; }
INLINE int type_elements(int type) { return type_layouts[type].elements; }
INLINE int type_bytes(int type) { return type_layouts[type].bytes; }
INLINE bool type_is_block(int type) { return type_elements(type) > 1; }
/* The types that kernels compute on, as f32. */
INLINE bool type_is_float(int type) {
    return type == TYPE_f32 || type == TYPE_f16 || type == TYPE_bf16;
}
/* What a row of f32 can be stored as, and what attention's K and V may be. */
#define X(name, elements, bytes) || type == TYPE_##name
INLINE bool type_is_storable(int type) { return type_is_float(type) CACHE_TYPES(X); }
#undef X
/* What rows_to_f32 reads without loss. */
INLINE bool type_fits_f32(int type) {
    return type_is_float(type) || type == TYPE_f8_e4m3 || type_is_block(type);
}
INLINE int64_t row_bytes(int type, int64_t elements) {
    return elements / type_elements(type) * type_bytes(type);
}

INLINE bool type_is_index(int type) { return type == TYPE_i32 || type == TYPE_i64; }

INLINE int64_t index_at(int type, const char *at) {
    return type == TYPE_i32 ? *(const int32_t *)at : *(const int64_t *)at;
}

/* Calls `loop(type, stride, ...)` with both as constants where the indices are adjacent, so that
 * the compiler makes vector code of it. */
#define WITH_INDEX_LAYOUT(loop, type, stride, ...)                                                 \
    ((stride) != type_bytes(type) ? loop(type, stride, __VA_ARGS__)                                \
     : (type) == TYPE_i32         ? loop(TYPE_i32, 4, __VA_ARGS__)                                 \
                                  : loop(TYPE_i64, 8, __VA_ARGS__))
