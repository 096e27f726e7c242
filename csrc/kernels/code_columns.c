#include "kernels/code_columns.h"

#include "quant/formats.h"

enum { QUADS = LANES / 4 };

/* The first quad of each. */
INLINE vu32 joined_quads(const vu32 quads[QUADS]) {
    vu32 v = quads[0];
    if (QUADS > 1) v = vu32_even_quads(v, quads[1 % QUADS]);
    if (QUADS > 2) v = vu32_even_quads(v, vu32_even_quads(quads[2 % QUADS], quads[3 % QUADS]));
    return v;
}

INLINE vu32 codes_at(const block_format *format, const char *block, int first) {
    return (vu32)format->codes((block_reader){.at = block}, first);
}

/* Until read_scales, `scales` holds the first word of each block. */
INLINE void keep_scale(code_column *to, int64_t key, const char *block) {
    memcpy((float *)to->scales + key, block, sizeof(float));
}

INLINE void read_scales(const block_format *format, code_column *to) {
    to->largest_code = format->code_bits == 8 ? 128 : format->zero;
    for (vf32 *at = to->scales; at < to->scales + to->keys / LANES; at++) {
        const vf32 scale =
            format->scales((block_reader){.at = (char *)at, .layout = ACROSS_ROWS}).scale;
        const vf32 largest = scale * to->largest_code;
        *at = scale + (largest - largest);
    }
}

/* LANES keys, into one of a strip's two vectors. */
INLINE void unpack_lanes(const block_format *format, const char *from, int64_t stride, int64_t key,
                         code_column *to) {
    vi16 *word = to->words + key / STRIP_LANES * 2 * COLUMN_WORDS + key / LANES % 2;
    UNROLL
    for (int first = 0; first < COLUMN_WIDTH; first += 16) {
        vu32 fours[4];
        UNROLL
        for (int i = 0; i < 4; i++) {
            vu32 quads[QUADS];
            UNROLL
            for (int j = 0; j < QUADS; j++) {
                const char *block = from + (i + 4 * j) * stride;
                quads[j] = codes_at(format, block, first);
                if (!first) keep_scale(to, key + i + 4 * j, block);
            }
            fours[i] = (vu32)((vu8)joined_quads(quads) - (uint8_t)format->zero);
        }
        vu32_transpose_quads(fours);
        UNROLL
        for (int i = 0; i < 4; i++, word += 4)
            word[0] = (vi16)((vu16)fours[i] << 8) >> 8, word[2] = (vi16)fours[i] >> 8;
    }
}

/* STRIP_LANES codes from `first` on. */
INLINE vi16 widened(const block_format *format, const char *block, int first) {
    vu32 codes = codes_at(format, block, first & 16);
    if (LANES == 4 && first & 8) codes = vu32_join_high(codes, codes);
    if (LANES == 16) {
        codes = vu32_even_quads(codes, codes_at(format, block, 16));
        codes = vu32_even_quads(codes, codes);
    }
    return vi16_from_i8((vi8)((vu8)codes - (uint8_t)format->zero));
}

/* STRIP_LANES keys. */
INLINE void unpack_pairs(const block_format *format, const char *from, int64_t stride, int64_t key,
                         code_column *to) {
    const int64_t strip = to->keys;
    for (int i = 0; i < LANES; i++, from += stride) {
        const char *partner = from + LANES * stride;
        keep_scale(to, key + i, from), keep_scale(to, key + LANES + i, partner);
        vi16 *word = to->words + key + 2 * i;
        UNROLL
        for (int first = 0; first < COLUMN_WIDTH; first += STRIP_LANES, word += strip) {
            const vi16 low = widened(format, from, first), high = widened(format, partner, first);
            word[0] = vi16_zip_low(low, high), word[1] = vi16_zip_high(low, high);
        }
    }
}

/* The last keys' blocks, with the repeats. */
static NOINLINE void repeat_last(char *to, const char *from, int64_t stride, int64_t keys,
                                 int size) {
    for (int64_t i = 0; i < COLUMN_WIDTH; i++)
        memcpy(to + i * size, from + min64(i, keys - 1) * stride, size);
}

INLINE void unpack(const block_format *format, bool values, const matrix_block *x, int64_t block,
                   code_column *to) {
    const int size = type_bytes(format->type);
    const char *from = x->data + block * size;
    int64_t stride = x->row_stride, left = x->rows;
    char last[COLUMN_WIDTH * (COLUMN_WIDTH + sizeof(float))];
    to->keys = round_up(left, COLUMN_WIDTH);
    for (int64_t key = 0; left > 0; left -= COLUMN_WIDTH) {
        if (left < COLUMN_WIDTH)
            repeat_last(last, from, stride, left, size), from = last, stride = size;
        const int step = values ? STRIP_LANES : LANES;
        NO_UNROLL
        for (int done = 0; done < COLUMN_WIDTH; done += step, key += step, from += step * stride)
            values ? unpack_pairs(format, from, stride, key, to)
                   : unpack_lanes(format, from, stride, key, to);
    }
    read_scales(format, to);
}

bool has_code_columns(int type) {
#define X(name, elements, bytes) || (type == TYPE_##name && !name##_format.has_offset)
    return false CACHE_TYPES(X);
#undef X
}

INLINE void unpack_any(bool values, const matrix_block *x, int64_t block, code_column *to) {
#define X(name, elements, bytes)                                                                   \
    if (x->type == TYPE_##name && !name##_format.has_offset)                                       \
        unpack(&name##_format, values, x, block, to);
    CACHE_TYPES(X)
#undef X
}

void unpack_keys(const matrix_block *k, int64_t block, code_column *to) {
    unpack_any(false, k, block, to);
}

void unpack_values(const matrix_block *v, int64_t block, code_column *to) {
    unpack_any(true, v, block, to);
}
