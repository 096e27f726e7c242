#include "kernels/convert.h"

#include "quant/formats.h"

enum { STRIDED_RUN = 256 }; /* narrow elements that are brought together at a time */

INLINE void widen(int type, const char *from, int64_t stride, float *to, int64_t count) {
    const int size = type_bytes(type);
    int64_t i = 0;
    if (stride == size) {
        for (; i + LANES <= count; i += LANES)
            vf32_store(to + i, floats_load(type, from + i * size));
        if (i < count)
            vf32_store_part(to + i, floats_load_part(type, from + i * size, count - i), count - i);
    } else if (!stride && count) {
        const float value = float_load(type, from)[0];
        for (; i < count; i++) to[i] = value;
    } else if (type == TYPE_f32) {
        for (; i < count; i++) memcpy(to + i, from + i * stride, size);
    } else {
        for (char adjacent[2 * STRIDED_RUN]; i < count; i += STRIDED_RUN) {
            const int64_t part = min64(STRIDED_RUN, count - i);
            for (int64_t j = 0; j < part; j++)
                memcpy(adjacent + j * size, from + (i + j) * stride, size);
            row_to_f32(type, adjacent, size, to + i, part);
        }
    }
}

INLINE void narrow(int type, const float *from, char *to, int64_t stride, int64_t count) {
    const int size = type_bytes(type);
    int64_t i = 0;
    if (stride == size) {
        for (; i + LANES <= count; i += LANES)
            floats_store(type, to + i * size, vf32_load(from + i));
        if (i < count)
            floats_store_part(type, to + i * size, vf32_load_part(from + i, count - i), count - i);
    } else if (type == TYPE_f32) {
        for (; i < count; i++) memcpy(to + i * stride, from + i, size);
    } else {
        for (char adjacent[2 * STRIDED_RUN]; i < count; i += STRIDED_RUN) {
            const int64_t part = min64(STRIDED_RUN, count - i);
            row_from_f32(type, from + i, adjacent, size, part);
            for (int64_t j = 0; j < part; j++)
                memcpy(to + (i + j) * stride, adjacent + j * size, size);
        }
    }
}

/* Each lane unpacks a group, and a transposition puts the codes in order. */
INLINE void dequantize_groups(const block_format *format, const char *from, float *to) {
    const block_reader block = {.at = from};
    const block_scales scales = format->scales(block);
    for (int first = 0; first < type_elements(format->type) / 32; first += GROUPS_AT_ONCE) {
        vu32 codes[8];
        format->group(block, first, (vu8 *)codes);
        vu32_transpose_quads(codes);
        vu32_transpose_quads(codes + 4);
        NO_UNROLL
        for (unsigned i = 0; i < GROUPS_AT_ONCE; i++) {
            UNROLL
            for (unsigned half = 0; half < 2; half++, to += 16) {
                const int sub = (32 * (first + i) + 16 * half) / format->sub_block;
                vf32 values[16 / LANES];
                code_values(format, vu8_load_quad((char *)&codes[4 * half + i % 4] + i / 4 * 16),
                            scales_of(format, block, scales, sub), values);
                UNROLL
                for (int v = 0; v < 16 / LANES; v++) vf32_store(to + v * LANES, values[v]);
            }
        }
    }
}

INLINE void dequantize(const block_format *format, const char *from, float *to, int64_t count) {
    for (const float *end = to + count; to < end; from += type_bytes(format->type)) {
        if (format->group) {
            dequantize_groups(format, from, to);
            to += type_elements(format->type);
            continue;
        }
        for (int first = 0; first < type_elements(format->type); first += 32, to += 32) {
            vf32 values[32 / LANES];
            block_values(format, from, first, values);
            block_values(format, from, first + 16, values + 16 / LANES);
            UNROLL
            for (int i = 0; i < 32 / LANES; i++) vf32_store(to + i * LANES, values[i]);
        }
    }
}

static void truncate_to_i32(const float *from, char *to, int64_t stride, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES) {
        const int64_t part = min64(LANES, count - i);
        const vf32 v = part == LANES ? vf32_load(from + i) : vf32_load_part(from + i, part);
        const vi32 within = truncate_within(v, -0x1p31f, 0x1.fffffep30f) & (v == v);
        const vf32 bits = (vf32)(within | ((v >= 0x1p31f) & INT32_MAX));
        narrow(TYPE_f32, (const float *)&bits, to + i * stride, stride, part);
    }
}

/* In the adjacent case, the compiler makes vector code of it. */
#define CAST_ROW(from_type, from, from_stride, to_type, to, to_stride, count)                      \
    if (from_stride == sizeof(from_type) && to_stride == sizeof(to_type))                          \
        for (int64_t i = 0; i < count; i++) ((to_type *)to)[i] = ((const from_type *)from)[i];     \
    else                                                                                           \
        for (int64_t i = 0; i < count; i++)                                                        \
        *(to_type *)((char *)to + i * to_stride) =                                                 \
            *(const from_type *)((const char *)from + i * from_stride)

INLINE void convert_rows(int type, const block_format *format, matrix_block from, float *to,
                         int64_t to_stride) {
    for (; from.rows--; from.data += from.row_stride, to += to_stride) {
        if (format) {
            dequantize(format, from.data, to, from.depth);
        } else if (type == TYPE_i32) {
            CAST_ROW(int32_t, from.data, from.depth_stride, float, to, 4, from.depth);
        } else if (type == TYPE_f64) {
            CAST_ROW(double, from.data, from.depth_stride, float, to, 4, from.depth);
        } else {
            widen(type, from.data, from.depth_stride, to, from.depth);
        }
    }
}

#define CONVERTED_TYPES(X)                                                                         \
    X(f32, NULL) X(f16, NULL) X(bf16, NULL) X(f8_e4m3, NULL) X(i32, NULL) X(f64, NULL)
#define BLOCK(name, elements, bytes) ROWS(name, &name##_format)
#define ROWS(name, format)                                                                         \
    static void name##_to_f32(const matrix_block *from, float *to, int64_t to_stride) {            \
        convert_rows(TYPE_##name, format, *from, to, to_stride);                                   \
    }
CONVERTED_TYPES(ROWS)
BLOCK_TYPES(BLOCK)
#undef ROWS

void rows_to_f32(const matrix_block *from, float *to, int64_t to_stride) {
#define ROWS(name, format) [TYPE_##name] = name##_to_f32,
    static void (*const converters[])(const matrix_block *, float *,
                                      int64_t) = {CONVERTED_TYPES(ROWS) BLOCK_TYPES(BLOCK)};
    converters[from->type](from, to, to_stride);
}

void row_from_f32(int type, const float *from, void *to, int64_t stride, int64_t count) {
    for (; type == TYPE_q8_0 && count >= 32 * LANES; count -= 32 * LANES, from += 32 * LANES) {
        q8_0_quantize_lanes(from, to);
        to = (char *)to + LANES * type_bytes(TYPE_q8_0);
    }
    switch (type) {
    case TYPE_f32:
        return narrow(TYPE_f32, from, to, stride, count);
    case TYPE_f16:
        return narrow(TYPE_f16, from, to, stride, count);
    case TYPE_bf16:
        return narrow(TYPE_bf16, from, to, stride, count);
    case TYPE_i32:
        return truncate_to_i32(from, to, stride, count);
    case TYPE_f8_e4m3:
        return narrow(TYPE_f8_e4m3, from, to, stride, count);
    case TYPE_f64:
        CAST_ROW(float, from, 4, double, to, stride, count);
        return;
#define X(name, elements, bytes)                                                                   \
    case TYPE_##name:                                                                              \
        for (int64_t i = 0; i < count / elements; i++)                                             \
            name##_quantize(from + i * elements, (uint8_t *)to + i * bytes);                       \
        return;
        CACHE_TYPES(X)
#undef X
    default:
        __builtin_trap(); /* an op's check let through a type that cannot be written */
    }
}

void transpose_floats(const float *from, int64_t from_stride, float *to, int64_t to_stride,
                      int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row += LANES) {
        for (int64_t column = 0; column < columns; column += LANES) {
            vu32 square[LANES];
            UNROLL
            for (int i = 0; i < LANES; i++)
                square[i] = (vu32)vf32_load(from + (row + i) * from_stride + column);
            vu32_transpose(square);
            UNROLL
            for (int i = 0; i < LANES; i++)
                vf32_store(to + (column + i) * to_stride + row, (vf32)square[i]);
        }
    }
}
