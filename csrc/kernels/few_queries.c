#include "kernels/few_queries.h"

#include "quant/formats.h"

/* Rows are read 16 elements at a time, two such halves to a step, and then in single vectors. */
enum { HALF_VECTORS = 16 / LANES, STEP_VECTORS = 2 * HALF_VECTORS };

typedef struct {
    int type;
    const block_format *format; /* NULL for floats */
    int queries;
} variant;

INLINE void load_half(variant as, const char *step, int half, vf32 values[HALF_VECTORS]) {
    if (as.format) return block_values(as.format, step, 16 * half, values);
    UNROLL
    for (int i = 0; i < HALF_VECTORS; i++)
        values[i] = floats_load(as.type, step + (16 * half + i * LANES) * type_bytes(as.type));
}

INLINE void fetch_step(variant as, uintptr_t at, int64_t column_step) {
    fetch_line((const void *)at);
    if (as.type == TYPE_f32) fetch_line((const void *)(at + column_step / 2));
}

INLINE void add_products(variant as, vf32 key, const vf32 *q, vf32 sums[FEW_QUERIES]) {
    UNROLL
    for (int r = 0; r < as.queries; r++) sums[r] = vf32_fma(key, q[r], sums[r]);
}

INLINE void score_line(variant as, const char *const keys[LINE_KEYS], int64_t width,
                       fetch_pattern next, const vf32 *q, vf32 *scores) {
    vf32 sums[LINE_KEYS][FEW_QUERIES] = {0};
    int64_t offset = 0;
    for (; width >= 32;
         width -= 32, offset += row_bytes(as.type, 32), next.start += next.column_step) {
        UNROLL
        for (int j = 0; j < LINE_KEYS; j++) {
            fetch_step(as, next.start + j * next.key_step, next.column_step);
            UNROLL
            for (int half = 0; half < 2; half++) {
                vf32 values[HALF_VECTORS];
                load_half(as, keys[j] + offset, half, values);
                UNROLL
                for (int i = 0; i < HALF_VECTORS; i++)
                    add_products(as, values[i], q + (half * HALF_VECTORS + i) * FEW_QUERIES,
                                 sums[j]);
            }
        }
        q += STEP_VECTORS * FEW_QUERIES;
    }
    for (; !as.format && width > 0;
         width -= LANES, offset += LANES * type_bytes(as.type), q += FEW_QUERIES) {
        UNROLL
        for (int j = 0; j < LINE_KEYS; j++) {
            fetch_step(as, next.start + j * next.key_step, next.column_step);
            add_products(as, floats_load_part(as.type, keys[j] + offset, min64(width, LANES)), q,
                         sums[j]);
        }
    }
    vu32 lanes[LANES];
    UNROLL
    for (int i = 0; i < LANES; i++)
        lanes[i] = (vu32)sums[i / FEW_QUERIES][i % FEW_QUERIES % as.queries];
    *scores = (vf32)vec_fold_each(FOLD_SUM, lanes);
}

INLINE void score_as(variant as, matrix_block k, fetch_pattern next, const vf32 *q, vf32 *scores) {
    for (int64_t key = 0; key < k.rows; key += LINE_KEYS, next.start += LINE_KEYS * next.key_step) {
        const char *keys[LINE_KEYS];
        UNROLL
        for (int j = 0; j < LINE_KEYS; j++)
            keys[j] = k.data + min64(key + j, k.rows - 1) * k.row_stride;
        score_line(as, keys, k.depth, next, q, scores++);
    }
}

/* The columns of V that one pass over the keys takes: `halves` halves of a step from `half` on, or
 * with none, `rest` elements of one vector. */
typedef struct {
    int half, halves;
    int64_t rest;
} columns;

INLINE int vectors_in(columns c) { return c.halves ? c.halves * HALF_VECTORS : 1; }

INLINE void add_key(variant as, columns c, const char *value, const float *weights,
                    vf32 sums[][FEW_QUERIES]) {
    vf32 values[STEP_VECTORS];
    if (!c.halves) values[0] = floats_load_part(as.type, value, c.rest);
    UNROLL
    for (int i = 0; i < c.halves; i++) load_half(as, value, c.half + i, values + i * HALF_VECTORS);
    UNROLL
    for (int r = 0; r < as.queries; r++) {
        UNROLL
        for (int i = 0; i < vectors_in(c); i++)
            sums[i][r] = vf32_fma(values[i], vf32_splat(weights[r]), sums[i][r]);
    }
}

INLINE void add_columns(variant as, columns c, matrix_block v, fetch_pattern next,
                        const float *weights, vf32 *totals) {
    /* Alternate keys have sums of their own, where one set would leave the multipliers waiting. */
    const int sets = vectors_in(c) * as.queries * 2 <= VEC_REGISTERS / 2 ? 2 : 1;
    vf32 sums[2][STEP_VECTORS][FEW_QUERIES] = {0};
    for (; v.rows >= sets; v.rows -= sets) {
        UNROLL
        for (int set = 0; set < sets; set++) {
            if (!c.half) fetch_step(as, next.start, next.column_step);
            add_key(as, c, v.data, weights, sums[set]);
            v.data += v.row_stride, weights += FEW_QUERIES, next.start += next.key_step;
        }
    }
    if (sets == 2 && v.rows) add_key(as, c, v.data, weights, sums[0]);
    UNROLL
    for (int i = 0; i < vectors_in(c); i++) {
        UNROLL
        for (int r = 0; r < as.queries; r++)
            totals[i * FEW_QUERIES + r] +=
                sets == 2 ? sums[0][i][r] + sums[1][i][r] : sums[0][i][r];
    }
}

INLINE void add_as(variant as, matrix_block v, fetch_pattern next, const float *weights,
                   vf32 *sums) {
    const int halves = STEP_VECTORS * as.queries <= VEC_REGISTERS / 2 ? 2 : 1;
    for (; v.depth >= 32;
         v.depth -= 32, v.data += row_bytes(as.type, 32), next.start += next.column_step) {
        UNROLL
        for (int half = 0; half < 2; half += halves, sums += halves * HALF_VECTORS * FEW_QUERIES)
            add_columns(as, (columns){half, halves, 0}, v, next, weights, sums);
    }
    for (; !as.format && v.depth > 0;
         v.depth -= LANES, v.data += LANES * type_bytes(as.type), sums += FEW_QUERIES)
        add_columns(as, (columns){0, 0, min64(v.depth, LANES)}, v, next, weights, sums);
}

typedef struct {
    void (*score)(const matrix_block *, const fetch_pattern *, const vf32 *, vf32 *);
    void (*add)(const matrix_block *, const fetch_pattern *, const float *, vf32 *);
} kernel_pair;

#define KERNELS(name, format, queries)                                                             \
    static void score_##name##_##queries(const matrix_block *k, const fetch_pattern *next,         \
                                         const vf32 *q, vf32 *scores) {                            \
        if (type_is_storable(TYPE_##name))                                                         \
            score_as((variant){TYPE_##name, format, queries}, *k, *next, q, scores);               \
    }                                                                                              \
    static void add_##name##_##queries(const matrix_block *v, const fetch_pattern *next,           \
                                       const float *weights, vf32 *sums) {                         \
        if (type_is_storable(TYPE_##name))                                                         \
            add_as((variant){TYPE_##name, format, queries}, *v, *next, weights, sums);             \
    }
#define ENTRY(name, format, queries)                                                               \
    [TYPE_##name][queries - 1] = {score_##name##_##queries, add_##name##_##queries},
#define COUNTS(name, format)                                                                       \
    X(name, format, 1) X(name, format, 2) X(name, format, 3) X(name, format, 4)
#define BLOCK(name, elements, bytes) COUNTS(name, &name##_format)
#define VARIANTS COUNTS(f32, NULL) COUNTS(f16, NULL) COUNTS(bf16, NULL) BLOCK_TYPES(BLOCK)

#define X KERNELS
VARIANTS
#undef X
#define X ENTRY
static const kernel_pair kernels[TYPE_COUNT][FEW_QUERIES] = {VARIANTS};

void score_keys(const matrix_block *k, fetch_pattern next, const vf32 *q, int queries,
                vf32 *scores) {
    kernels[k->type][queries - 1].score(k, &next, q, scores);
}

void add_values(const matrix_block *v, fetch_pattern next, const float *weights, int queries,
                vf32 *sums) {
    kernels[v->type][queries - 1].add(v, &next, weights, sums);
}
