#include "kernels/code_scores.h"

#include "kernels/activations.h"
#include "quant/formats.h"

/* The rows of a rounded panel, for each 32 elements: eight of codes, and then these. */
enum { SCALE_ROW = 8, SUM_ROW, GROUP_ROWS };

static int code_bits(int type) {
#define X(name, elements, bytes)                                                                   \
    if (type == TYPE_##name) return name##_format.code_bits;
    BLOCK_TYPES(X)
#undef X
    return 0;
}

/* Where dot products are summed in 16 bits, whole bytes cost as much as floats. */
bool has_quick_codes(int type) {
    return type_is_block(type) && (VEC_DOT_WIDE || code_bits(type) <= 5);
}

INLINE void stage_as(const block_format *format, matrix_block k, key_group *to) {
    if (type_elements(format->type) != 32) return;
    const int shift = format->code_bits == 8 ? VEC_DOT_BIAS : 0;
    for (; k.rows--; k.data += k.row_stride) {
        block_reader block = {.at = k.data};
        for (int64_t i = 0; i < k.depth; i += 32, block.at += type_bytes(format->type), to++) {
            UNROLL
            for (int half = 0; half < 32; half += 16) {
                const vu8 codes = format->codes(block, half) + (uint8_t)shift;
                memcpy(to->codes + half, &codes, 16);
            }
            const block_scales scales = format->scales(block);
            to->scale = scales.scale[0];
            to->offset =
                (format->has_offset ? scales.offset[0] : 0) - (format->zero + shift) * to->scale;
        }
    }
}

void stage_codes(const matrix_block *k, key_group *to) {
#define X(name, elements, bytes)                                                                   \
    if (k->type == TYPE_##name) return stage_as(&name##_format, *k, to);
    BLOCK_TYPES(X)
#undef X
}

void round_queries(vf32 *panel, int vectors, int64_t depth) {
    for (int64_t group = 0; group < depth / 32; group++) {
        for (int v = 0; v < vectors; v++) {
            const vf32 *from = panel + group * 32 * PANEL_VECTORS + v;
            vf32 *to = panel + group * GROUP_ROWS * PANEL_VECTORS + v;
            vi32 largest = {0}, sum = {0};
            for (int i = 0; i < 32; i++)
                largest = vi32_max(largest, (vi32)vf32_abs(from[i * PANEL_VECTORS]));
            const vf32 range = vf32_max(vf32_splat(LEAST_RANGE), (vf32)largest),
                       inverse = 127 / range;
            for (int step = 0; step < 8; step++) {
                vu32 word = {0};
                UNROLL
                for (int i = 0; i < 4; i++) {
                    const vi32 code = vi32_round(from[(4 * step + i) * PANEL_VECTORS] * inverse);
                    word |= ((vu32)code & 255) << 8 * i;
                    sum = (vi32)((vu32)sum + (vu32)code);
                }
                to[step * PANEL_VECTORS] = (vf32)word;
            }
            const vf32 scale = (vf32)((vi32)(range * (1.0f / 127)) & (largest != 0));
            to[SCALE_ROW * PANEL_VECTORS] = scale;
            to[SUM_ROW * PANEL_VECTORS] = vf32_from_i32(sum) * scale;
        }
    }
}

/* Adds the products of `steps` words of a group, from word `first` on, to the logits. */
INLINE void score_steps(int vectors, int first, int steps, const vf32 *q,
                        const key_group *const keys[SCORED_KEYS], int64_t group, vf32 *logits) {
    vi32 dots[SCORED_KEYS][PANEL_VECTORS] = {0};
    UNROLL
    for (int step = first; step < first + steps; step++) {
        vi8 queries[PANEL_VECTORS];
        UNROLL
        for (int v = 0; v < vectors; v++) {
            queries[v] = (vi8)q[step * PANEL_VECTORS + v];
            VEC_OPAQUE(queries[v]);
        }
        UNROLL
        for (int j = 0; j < SCORED_KEYS; j++) {
            const vu8 four = (vu8)vi32_load_splat(keys[j][group].codes + 4 * step);
            UNROLL
            for (int v = 0; v < vectors; v++) {
                dots[j][v] = VEC_DOT_WIDE ? vi32_dot_bytes(dots[j][v], four, queries[v])
                                          : vi32_dot_codes(dots[j][v], four, queries[v]);
                VEC_OPAQUE(dots[j][v]);
            }
        }
    }
    UNROLL
    for (int j = 0; j < SCORED_KEYS; j++) {
        const vf32 scale = vf32_splat(keys[j][group].scale),
                   offset = vf32_splat(keys[j][group].offset);
        UNROLL
        for (int v = 0; v < vectors; v++) {
            vf32 *logit = logits + j * PANEL_VECTORS + v,
                 earlier = group || first ? *logit : (vf32){0};
            if (!first) earlier = vf32_fma(offset, q[SUM_ROW * PANEL_VECTORS + v], earlier);
            *logit = vf32_fma(vf32_from_i32(vi32_dot_total(dots[j][v])),
                              scale * q[SCALE_ROW * PANEL_VECTORS + v], earlier);
        }
    }
}

INLINE void score_group(int vectors, int steps, const vf32 *q,
                        const key_group *const keys[SCORED_KEYS], int64_t group, vf32 *logits) {
    UNROLL
    for (int first = 0; first < 8; first += steps)
        score_steps(vectors, first, steps, q + group * GROUP_ROWS * PANEL_VECTORS, keys, group,
                    logits);
}

INLINE void score_as(int vectors, int steps, const vf32 *q, key_codes k, vf32 *logits,
                     lookahead *next) {
    for (int64_t first = 0; first < k.keys;
         first += SCORED_KEYS, logits += SCORED_KEYS * PANEL_VECTORS) {
        const key_group *keys[SCORED_KEYS];
        UNROLL
        for (int j = 0; j < SCORED_KEYS; j++)
            keys[j] = k.data + min64(first + j, k.keys - 1) * k.groups;
        for (int64_t i = take_turn(next, INT64_MAX); i > 0; i--) fetch_ahead(next);
        score_group(vectors, steps, q, keys, 0, logits);
        for (int64_t group = 1; group < k.groups; group++)
            score_group(vectors, steps, q, keys, group, logits);
    }
}

INLINE void score_vectors(int vectors, const vf32 *q, const key_codes *k, vf32 *logits,
                          lookahead *next) {
    /* A 16-bit sum holds 16 products of 4-bit codes, or 8 of 5-bit ones. */
    if (!VEC_DOT_WIDE && code_bits(k->type) == 5)
        score_as(vectors, 4, q, *k, logits, next);
    else
        score_as(vectors, 8, q, *k, logits, next);
}

void score_codes(const vf32 *rounded, int vectors, const key_codes *k, vf32 *logits,
                 lookahead *next) {
    if (vectors == PANEL_VECTORS) return score_vectors(PANEL_VECTORS, rounded, k, logits, next);
    if (vectors == 1) return score_vectors(1, rounded, k, logits, next);
    if (PANEL_VECTORS > 2 && vectors == 2) return score_vectors(2, rounded, k, logits, next);
    if (PANEL_VECTORS > 3) score_vectors(3, rounded, k, logits, next);
}
