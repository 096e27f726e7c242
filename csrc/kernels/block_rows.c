#include "kernels/block_rows.h"

#include "quant/formats.h"

enum { FETCH_DISTANCE = 1024 };

INLINE block_reader reader_at(const char *block) {
    return (block_reader){.at = block, .layout = STORED_VECTOR};
}

/* The lanes add up to the product of some blocks of 32 signed bytes. */
INLINE vf32 multiply_byte_blocks(const block_format *format, const char *at, int groups, column x) {
    vf32 sum = {0};
    UNROLL
    for (int g = 0; g < SEGMENT_GROUPS; g++) {
        if (g == groups) break;
        const block_reader block = reader_at(at + g * type_bytes(format->type));
        const vi8 activations = (vi8)vu8_load(x->codes + 32 * g);
        const vu8 bias = (uint8_t)VEC_DOT_BIAS + (vu8){0};
        const vi32 seed = VEC_DOT_BIAS ? -vi32_dot_bytes((vi32){0}, bias, activations) : (vi32){0};
        const vi32 dot = vi32_dot_bytes(seed, format->codes(block, 0) ^ bias, activations);
        sum = vf32_fma(vf32_from_i32(dot), format->scales(block).scale * x->scales[g], sum);
    }
    return sum;
}

/* Every quad gets all the block's factors, and zeros after them. */
INLINE block_factors all_factors(const block_format *format, block_reader block) {
    block_factors all = {0};
    UNROLL
    for (int quad = 0; quad < SEGMENT / format->sub_block / 4; quad++) {
        const block_factors four = format->factors(block, quad);
        const vu32 place = (vu32)((vi32_iota() & 3) == quad);
        all.scales |= four.scales & place, all.offsets |= four.offsets & place;
    }
    return all;
}

/* And to that of one block with whole-number factors. */
INLINE vf32 multiply_long_block(const block_format *format, const char *at, column x) {
    const block_reader block = reader_at(at);
    const block_factors factors = all_factors(format, block);
    const vi16 x_sums = (vi16)vu8_load(x->sums);
    vi32 whole = vi32_dot_i16((vi32){0}, vi16_from_i8((vi8)factors.scales), x_sums) * -format->zero;
    UNROLL
    for (int g = 0; g < SEGMENT_GROUPS; g++) {
        const vi32 sub = format->sub_block == 32 ? vi32_splat(g) : 2 * g + (vi32_iota() >> 2);
        vi16 scale = (vi16)vu8_shuffle((vu8)factors.scales, (vu8)(sub * 0x01010101)) >> 8;
        /* Four products fit the low half of a wide sum. */
        if (VEC_DOT_WIDE) scale = (vi16)((vi32)scale & 0xFFFF);
        const vi32 dot = vi32_dot_codes((vi32){0}, format->codes(block, 32 * g),
                                        (vi8)vu8_load(x->codes + 32 * g));
        whole = vi32_dot_i16(whole, (vi16)dot, scale);
    }
    const block_scales scales = format->scales(block);
    vf32 sum = vf32_from_i32(whole) * scales.scale;
    if (format->has_offset) {
        const vi32 offset = vi32_dot_i16((vi32){0}, vi16_from_i8((vi8)factors.offsets), x_sums);
        sum = vf32_fma(vf32_from_i32(offset), scales.offset, sum);
    }
    return sum * x->scales[0];
}

INLINE bool along_rows(const block_format *format, const bundle *weights, int64_t count,
                       column start, vf32 *totals) {
    if (VEC_BYTES != 32 || !(format->factors || format->type == TYPE_q8_0)) return false;
    const int size = row_bytes(format->type, SEGMENT);
    vf32 sums[BUNDLE_PANELS][LANES];
    for (int row = 0; row < LANES; row++) {
        const char *rows[BUNDLE_PANELS];
        UNROLL
        for (int p = 0; p < BUNDLE_PANELS; p++) {
            const panel *from = weights->panels + p;
            rows[p] = from->data + min64(row, from->rows - 1) * from->stride;
            sums[p][row] = (vf32){0};
        }
        column x = start;
        for (int64_t left = count / 32, offset = 0; left > 0;
             left -= SEGMENT_GROUPS, offset += size) {
            NO_UNROLL
            for (int p = 0; p < weights->count; p++) {
                const char *at = rows[p] + offset;
                /* Or the compiler copies the activations to the stack. */
                __asm__ volatile("" : "+r"(x));
                UNROLL
                for (int i = 0; i < size; i += CACHE_LINE)
                    __builtin_prefetch(at + FETCH_DISTANCE + i);
                sums[p][row] += format->factors ? multiply_long_block(format, at, x)
                                : left >= SEGMENT_GROUPS
                                    ? multiply_byte_blocks(format, at, SEGMENT_GROUPS, x)
                                    : multiply_byte_blocks(format, at, left, x);
            }
            x = segment_at(activations_for(format), x, 1);
        }
    }
    for (int p = 0; p < weights->count; p++)
        totals[p] += (vf32)vec_fold_each(FOLD_SUM, (const vu32 *)sums[p]);
    return true;
}

bool multiply_along_rows(int type, const bundle *weights, int64_t count, column x, vf32 *totals) {
    switch (type) {
#define X(name, elements, bytes)                                                                   \
    case TYPE_##name:                                                                              \
        return along_rows(&name##_format, weights, count, x, totals);
        BLOCK_TYPES(X)
#undef X
    }
    return false;
}
