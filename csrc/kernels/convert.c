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

void row_to_f32(int type, const void *from, int64_t stride, float *to, int64_t count) {
    switch (type) {
    case TYPE_f32:
        return widen(TYPE_f32, from, stride, to, count);
    case TYPE_f16:
        return widen(TYPE_f16, from, stride, to, count);
    case TYPE_bf16:
        return widen(TYPE_bf16, from, stride, to, count);
#define X(name, elements, bytes)                                                                   \
    case TYPE_##name:                                                                              \
        return dequantize(&name##_format, from, to, count);
        BLOCK_TYPES(X)
#undef X
    }
}

void row_from_f32(int type, const float *from, void *to, int64_t stride, int64_t count) {
    switch (type) {
    case TYPE_f32:
        return narrow(TYPE_f32, from, to, stride, count);
    case TYPE_f16:
        return narrow(TYPE_f16, from, to, stride, count);
    case TYPE_bf16:
        return narrow(TYPE_bf16, from, to, stride, count);
#define X(name, elements, bytes)                                                                   \
    case TYPE_##name:                                                                              \
        return quantize(&name##_format, from, to, count);
        BLOCK_TYPES(X)
#undef X
    }
}
