#include "kernels/few_queries.h"

#include "kernels/rows.h"
#include "quant/formats.h"

/* A step is 32 elements, which is one block of a block type, and is unpacked in two halves. */
enum { HALF_VECTORS = 16 / LANES, STEP_VECTORS = 2 * HALF_VECTORS };

typedef struct {
    int type;
    const block_format *format; /* NULL for floats */
    int queries;
} variant;

typedef struct {
    fetch_pattern pattern;
    int64_t left; /* steps in this run */
} fetcher;

INLINE void fetch_step(variant as, fetcher *f) {
    fetch_pattern *p = &f->pattern;
    fetch_line((const void *)p->at), fetch_line((const void *)(p->at + p->apart));
    if (as.type == TYPE_f32) {
        const uintptr_t middle = p->at + (p->step >> 1);
        fetch_line((const void *)middle), fetch_line((const void *)(middle + p->apart));
    }
    p->at += p->step;
    if (!--f->left) f->left = p->run, p->at += p->gap;
}

/* Whether so many sums for each query fit in registers, beside one operand of each and a value. */
INLINE bool has_room(variant as, int sums) {
    if (as.format) return sums * as.queries <= VEC_REGISTERS / 2;
    return (sums + 1) * as.queries < VEC_REGISTERS;
}

enum { MOST_KEYS = 4 };
_Static_assert(LANES / FEW_QUERIES <= MOST_KEYS, "keys are scored in whole vectors");

/* Keys that are scored together, so that no sum waits on itself. */
typedef struct {
    const char *rows[MOST_KEYS];
    vf32 sums[MOST_KEYS][FEW_QUERIES];
} key_group;

INLINE int keys_at_once(variant as) {
    return !as.format && has_room(as, MOST_KEYS) ? MOST_KEYS : max64(2, LINE_KEYS);
}

/* `count` floats of each key, up to a vector. */
INLINE void score_floats(variant as, key_group *g, int64_t offset, int64_t count, const vf32 *q) {
    vf32 held[FEW_QUERIES];
    UNROLL
    for (int r = 0; r < as.queries; r++) {
        held[r] = q[r];
        VEC_OPAQUE(held[r]);
    }
    UNROLL
    for (int j = 0; j < keys_at_once(as); j++) {
        const vf32 key = floats_load_some(as.type, g->rows[j] + offset, count);
        UNROLL
        for (int r = 0; r < as.queries; r++) {
            g->sums[j][r] = vf32_fma(key, held[r], g->sums[j][r]);
            VEC_OPAQUE(g->sums[j][r]);
        }
    }
}

/* One block of each key. */
INLINE void score_blocks(variant as, key_group *g, int64_t offset, const vf32 *q) {
    UNROLL
    for (int j = 0; j < keys_at_once(as); j++) {
        UNROLL
        for (int first = 0; first < STEP_VECTORS; first += HALF_VECTORS) {
            vf32 values[HALF_VECTORS];
            block_values(as.format, g->rows[j] + offset, first * LANES, values);
            UNROLL
            for (int i = 0; i < HALF_VECTORS * as.queries; i++) {
                const int v = i / as.queries, r = i % as.queries;
                g->sums[j][r] =
                    vf32_fma(values[v], q[(first + v) * FEW_QUERIES + r], g->sums[j][r]);
            }
        }
    }
}

INLINE void score_group(variant as, key_group *g, int64_t width, fetcher *next, const vf32 *q) {
    const int step = as.format ? 32 : LANES;
    const int64_t size = row_bytes(as.type, step), end = width / step * size;
    const int64_t fetch_size = row_bytes(as.type, 64 / keys_at_once(as));
    int64_t offset = 0;
    NO_UNROLL
    for (; offset < end; offset += size, q += step / LANES * FEW_QUERIES) {
        if (as.format) {
            for (int j = 0; j < keys_at_once(as); j += 2) fetch_step(as, next);
            score_blocks(as, g, offset, q);
        } else {
            if (!(offset & (fetch_size - 1))) fetch_step(as, next);
            score_floats(as, g, offset, LANES, q);
        }
    }
    if (!as.format && width % LANES) score_floats(as, g, offset, width % LANES, q);
}

INLINE void score_as(variant as, matrix_block k, fetch_pattern pattern, const vf32 *q,
                     vf32 *scores) {
    fetcher next = {pattern, pattern.run};
    const char *row = k.data;
    for (; k.rows > 0; k.rows -= keys_at_once(as)) {
        key_group g;
        UNROLL
        for (int j = 0; j < keys_at_once(as); j++) {
            g.rows[j] = row;
            if (j + 1 < k.rows) row += k.row_stride;
            UNROLL
            for (int r = 0; r < as.queries; r++) g.sums[j][r] = (vf32){0};
        }
        score_group(as, &g, k.depth, &next, q);
        UNROLL
        for (int j = 0; j < keys_at_once(as); j += LINE_KEYS) {
            vu32 lanes[LANES];
            UNROLL
            for (int i = 0; i < LANES; i++)
                lanes[i] = (vu32)g.sums[j + i / FEW_QUERIES][i % FEW_QUERIES % as.queries];
            *scores++ = (vf32)vec_fold_each(FOLD_SUM, lanes);
        }
    }
}

/* The columns of V that one pass over the keys takes: `halves` halves of a step from `half` on, or
 * with none, `rest` elements of one vector. */
typedef struct {
    int half, halves;
    int64_t rest;
} columns;

INLINE int vectors_in(columns c) { return c.halves ? c.halves * HALF_VECTORS : 1; }

INLINE void add_key(variant as, columns c, const char *row, const float *weights,
                    vf32 sums[][FEW_QUERIES]) {
    vf32 values[STEP_VECTORS];
    UNROLL
    for (int i = 0; i < vectors_in(c); i++) {
        const int first = 16 * c.half + i * LANES;
        if (!as.format)
            values[i] = floats_load_some(as.type, row + first * type_bytes(as.type),
                                         c.halves ? LANES : c.rest);
        else if (i % HALF_VECTORS == 0)
            block_values(as.format, row, first, values + i);
        UNROLL
        for (int r = 0; r < as.queries; r++) {
            sums[i][r] = vf32_fma(values[i], vf32_splat(weights[r]), sums[i][r]);
            if (!as.format) VEC_OPAQUE(sums[i][r]);
        }
    }
}

INLINE void add_columns(variant as, columns c, matrix_block v, fetcher *next, const float *weights,
                        vf32 *totals) {
    /* Alternate keys have sums of their own, where one set would leave the multipliers waiting. */
    const int sets = vectors_in(c) * as.queries * 2 <= VEC_REGISTERS / 2 ? 2 : 1;
    const int keys_per_fetch = c.halves == 2 ? 2 : 4;
    vf32 sums[2][STEP_VECTORS][FEW_QUERIES] = {0};
    NO_UNROLL
    for (; v.rows >= sets; v.rows -= sets) {
        if ((v.rows & (keys_per_fetch - 1)) < sets) fetch_step(as, next);
        UNROLL
        for (int set = 0; set < sets; set++) {
            add_key(as, c, v.data, weights, sums[set]);
            v.data += v.row_stride, weights += FEW_QUERIES;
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

INLINE void add_as(variant as, matrix_block v, fetch_pattern pattern, const float *weights,
                   vf32 *sums) {
    fetcher next = {pattern, pattern.run};
    const int halves = has_room(as, STEP_VECTORS) ? 2 : 1;
    for (; v.depth >= 32; v.depth -= 32, v.data += row_bytes(as.type, 32)) {
        UNROLL
        for (int half = 0; half < 2; half += halves, sums += halves * HALF_VECTORS * FEW_QUERIES)
            add_columns(as, (columns){half, halves, 0}, v, &next, weights, sums);
    }
    for (; !as.format && v.depth > 0;
         v.depth -= LANES, v.data += LANES * type_bytes(as.type), sums += FEW_QUERIES)
        add_columns(as, (columns){0, 0, min64(v.depth, LANES)}, v, &next, weights, sums);
}

typedef struct {
    void (*score)(const matrix_block *, const fetch_pattern *, const vf32 *, vf32 *);
    void (*add)(const matrix_block *, const fetch_pattern *, const float *, vf32 *);
} kernel_pair;

#define KERNELS(name, format, queries)                                                             \
    static void score_##name##_##queries(const matrix_block *k, const fetch_pattern *next,         \
                                         const vf32 *q, vf32 *scores) {                            \
        score_as((variant){TYPE_##name, format, queries}, *k, *next, q, scores);                   \
    }                                                                                              \
    static void add_##name##_##queries(const matrix_block *v, const fetch_pattern *next,           \
                                       const float *weights, vf32 *sums) {                         \
        add_as((variant){TYPE_##name, format, queries}, *v, *next, weights, sums);                 \
    }
#define ENTRY(name, format, queries)                                                               \
    [TYPE_##name][queries - 1] = {score_##name##_##queries, add_##name##_##queries},
#define COUNTS(name, format)                                                                       \
    X(name, format, 1) X(name, format, 2) X(name, format, 3) X(name, format, 4)
#define BLOCK(name, elements, bytes) COUNTS(name, &name##_format)
#define VARIANTS COUNTS(f32, NULL) COUNTS(f16, NULL) COUNTS(bf16, NULL) CACHE_TYPES(BLOCK)

#define X KERNELS
VARIANTS
#undef X
#define X ENTRY
static const kernel_pair kernels[TYPE_COUNT][FEW_QUERIES] = {VARIANTS};

void score_keys(const matrix_block *k, const fetch_pattern *next, const vf32 *q, int queries,
                vf32 *scores) {
    kernels[k->type][queries - 1].score(k, next, q, scores);
}

void add_values(const matrix_block *v, const fetch_pattern *next, const float *weights, int queries,
                vf32 *sums) {
    kernels[v->type][queries - 1].add(v, next, weights, sums);
}
