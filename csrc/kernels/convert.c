#include "kernels/convert.h"

#include "quant/formats.h"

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
        for (uint16_t halves[256]; i < count; i += COUNT_OF(halves)) {
            const int64_t part = min64(COUNT_OF(halves), count - i);
            for (int64_t j = 0; j < part; j++) memcpy(halves + j, from + (i + j) * stride, size);
            row_to_f32(type, halves, size, to + i, part);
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
        for (uint16_t halves[256]; i < count; i += COUNT_OF(halves)) {
            const int64_t part = min64(COUNT_OF(halves), count - i);
            row_from_f32(type, from + i, halves, size, part);
            for (int64_t j = 0; j < part; j++) memcpy(to + (i + j) * stride, halves + j, size);
        }
    }
}

INLINE void dequantize(const block_format *format, const char *from, float *to, int64_t count) {
    for (const float *end = to + count; to < end; from += type_bytes(format->type)) {
        for (int first = 0; first < type_elements(format->type); first += 32, to += 32) {
            vf32 values[32 / LANES];
            block_values(format, from, first, values);
            block_values(format, from, first + 16, values + 16 / LANES);
            UNROLL
            for (int i = 0; i < 32 / LANES; i++) vf32_store(to + i * LANES, values[i]);
        }
    }
}

INLINE void quantize(const block_format *format, const float *from, uint8_t *to, int64_t count) {
    if (!format->quantize) return;
    for (int64_t i = 0; i < count; i += 32, to += type_bytes(format->type))
        format->quantize(from + i, to);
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

#define CONVERTED_TYPES(X) X(f32, NULL) X(f16, NULL) X(bf16, NULL) X(i32, NULL) X(f64, NULL)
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
    switch (type) {
    case TYPE_f32:
        return narrow(TYPE_f32, from, to, stride, count);
    case TYPE_f16:
        return narrow(TYPE_f16, from, to, stride, count);
    case TYPE_bf16:
        return narrow(TYPE_bf16, from, to, stride, count);
    case TYPE_i32:
        CAST_ROW(float, from, 4, int32_t, to, stride, count);
        return;
    case TYPE_f64:
        CAST_ROW(float, from, 4, double, to, stride, count);
        return;
#define X(name, elements, bytes)                                                                   \
    case TYPE_##name:                                                                              \
        return quantize(&name##_format, from, to, count);
        BLOCK_TYPES(X)
#undef X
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
