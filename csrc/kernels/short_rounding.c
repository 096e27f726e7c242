#include "kernels/short_rounding.h"

#include "kernels/shorts.h"
#include "simd/math.h"

/* The two lengths, less room for rounding. */
#define PANEL_LENGTH 32700.0f
#define ROW_LENGTH 65000.0f

/* Rounding moves a logit by about 1e-5 of its query's length times the longest key's, both counted
 * in spreads. Rounding the result to f16 moves that by 2e-4, so this product is always safe. */
#define SAFE_PRODUCT 35.0f
/* Rounding a query to f16 moves a logit by 2e-4 of its length, which allows this much more for each
 * unit of that. Its loudest channels do not count: the keys that win are those that agree there. */
#define SAFE_KEY_LENGTH 32.0f
#define LOUD_CHANNELS 1.5f
#define MOST_QUERY_LENGTH 16.0f
#define LEAST_SIZE_RATIO 0x1p-30f /* of two keys' values */

INLINE vf32 inverse_or_zero(vf32 x) { return vf32_select(x == 0, (vf32){0}, 1 / x); }

INLINE vf32 *row_of(const matrix_block *x, int64_t row) {
    return (vf32 *)(x->data + row * x->row_stride);
}

/* Gives the number of vectors in a row. */
static int64_t clear_padding(const matrix_block *x) {
    const int64_t whole = x->depth / LANES, rest = x->depth % LANES;
    for (int64_t row = 0; rest && row < x->rows; row++)
        row_of(x, row)[whole] = vf32_pad(row_of(x, row)[whole], rest, 0);
    return ceil_div(x->depth, LANES);
}

/* Over the rows, the sum of vector `i`, or of its distances from `centre` if that is given. */
INLINE vf32 column_sum(const matrix_block *x, int64_t i, const vf32 *centre) {
    vf32 totals[4] = {0};
    for (int64_t row = 0; row < x->rows; row += 4) {
        UNROLL
        for (int c = 0; c < 4; c++) {
            if (row + c >= x->rows) break;
            const vf32 value = row_of(x, row + c)[i];
            totals[c] += centre ? vf32_abs(value - *centre) : value;
        }
    }
    return (totals[0] + totals[1]) + (totals[2] + totals[3]);
}

/* LANES rows from `first`, where the last stands in for any that are missing. */
INLINE void find_rows(const matrix_block *x, int64_t first, const vf32 *rows[LANES]) {
    UNROLL
    for (int r = 0; r < LANES; r++) rows[r] = row_of(x, min64(first + r, x->rows - 1));
}

/* In spreads, and at least twice any element. It is NaN if a key is not finite. */
static float longest_key(const matrix_block *k, const vf32 *centres, const vf32 *inverses) {
    vf32 longest = {0}, total = {0};
    for (int64_t first = 0; first < k->rows; first += LANES) {
        const vf32 *rows[LANES];
        find_rows(k, first, rows);
        vf32 squares[LANES];
        UNROLL
        for (int r = 0; r < LANES; r++) squares[r] = (vf32){0};
        for (int64_t i = 0; i * LANES < k->depth; i++) {
            UNROLL
            for (int r = 0; r < LANES; r++) {
                const vf32 x = (rows[r][i] - centres[i]) * inverses[i];
                squares[r] = vf32_fma(x, x, squares[r]);
            }
        }
        vf32 part = {0};
        UNROLL
        for (int r = 0; r < LANES; r++) part = vf32_max(squares[r], part);
        const vf32 whole = (vf32)vec_fold_each(FOLD_SUM, (vu32 *)squares);
        longest = vf32_max(vf32_max(4 * part, whole), longest);
        total += whole;
    }
    return sqrtf(vf32_largest(longest) + 1 + vf32_sum(total - total));
}

void round_keys(const matrix_block *keys, short_keys *to) {
    const matrix_block k = *keys;
    const int64_t vectors = clear_padding(&k);
    vf32 *centres = (vf32 *)to->centres, *spreads = (vf32 *)to->spreads;
    vf32 *inverses = spreads + vectors;
    for (int64_t i = 0; i < vectors; i++) {
        const vf32 centre = centres[i] = column_sum(&k, i, NULL) / (float)k.rows;
        /* A normal variable's deviation, from its mean distance, which cannot underflow. */
        spreads[i] = column_sum(&k, i, &centre) * (1.25f / k.rows);
        inverses[i] = inverse_or_zero(spreads[i]);
    }
    to->keys = k.rows, to->width = vectors * LANES;
    to->longest = longest_key(&k, centres, inverses), to->step = to->longest / ROW_LENGTH;
    const vf32 scale = vf32_splat(1 / to->step);
    char *code = to->codes;
    for (int64_t row = 0; row < k.rows; row++) {
        for (int64_t i = 0; i < vectors; i++, code += VEC_BYTES / 2) {
            const vf32 x = (row_of(&k, row)[i] - centres[i]) * inverses[i];
            const vu16 halves = vu16_from_u32(short_of(x, scale));
            memcpy(code, &halves, VEC_BYTES / 2);
        }
    }
}

INLINE query_rounding round_vectors(int vectors, const vf32 *q, const short_keys *keys,
                                    short_panel *to) {
    const int64_t depth = keys->width;
    const float *centres = keys->centres, *spreads = keys->spreads;
    vf32 squares[PANEL_VECTORS] = {0}, peaks[PANEL_VECTORS] = {0}, offsets[PANEL_VECTORS] = {0};
    for (int64_t d = 0; d < depth; d++) {
        UNROLL
        for (int v = 0; v < vectors; v++) {
            const vf32 x = q[d * PANEL_VECTORS + v] * spreads[d], square = x * x;
            squares[v] += square;
            peaks[v] = vf32_max(square, peaks[v]);
            offsets[v] = vf32_fma(q[d * PANEL_VECTORS + v], vf32_splat(centres[d]), offsets[v]);
        }
    }
    vf32 scales[PANEL_VECTORS] = {0};
    vi32 fine = vi32_splat(-1), finite = fine;
    UNROLL
    for (int v = 0; v < vectors; v++) {
        const vf32 length = vf32_sqrt(squares[v] + 0x1p-40f), product = length * keys->longest;
        const vf32 quiet = vf32_max(squares[v] - LOUD_CHANNELS * peaks[v], (vf32){0});
        const vf32 allowed =
            SAFE_PRODUCT * SAFE_PRODUCT + SAFE_KEY_LENGTH * SAFE_KEY_LENGTH * quiet;
        fine &= (product * product <= allowed) & (length <= MOST_QUERY_LENGTH);
        finite &= product + vf32_abs(offsets[v]) < FLT_MAX;
        scales[v] = PANEL_LENGTH / length;
        to->steps[v] = length * (keys->step / PANEL_LENGTH), to->offsets[v] = offsets[v];
    }
    if (vi32_any(~fine)) return vi32_any(~finite) ? NOT_ROUNDED : TOO_COARSE;
    vu32 *words = to->words;
    for (int64_t d = 0; d < depth; d += 2, q += 2 * PANEL_VECTORS, words += PANEL_VECTORS) {
        const float first = spreads[d], second = spreads[d + 1];
        UNROLL
        for (int v = 0; v < vectors; v++)
            words[v] = paired_shorts(short_of(q[v] * first, scales[v]),
                                     short_of(q[PANEL_VECTORS + v] * second, scales[v]));
    }
    return ROUNDED;
}

query_rounding round_queries(const vf32 *q, const short_keys *keys, short_panel *to) {
    return to->vectors == PANEL_VECTORS ? round_vectors(PANEL_VECTORS, q, keys, to)
                                        : round_vectors(to->vectors, q, keys, to);
}

/* Each key's size is the sum of its elements'. Gives the largest, or NaN if they will not serve. */
static float measure_values(const matrix_block *v, vf32 *sizes) {
    vf32 largest = {0}, least = vf32_splat(INFINITY), total = {0};
    for (int64_t first = 0; first < v->rows; first += LANES) {
        const vf32 *rows[LANES];
        find_rows(v, first, rows);
        vf32 sums[LANES];
        UNROLL
        for (int r = 0; r < LANES; r++) sums[r] = (vf32){0};
        for (int64_t i = 0; i * LANES < v->depth; i++) {
            UNROLL
            for (int r = 0; r < LANES; r++) sums[r] += vf32_abs(rows[r][i]);
        }
        const vf32 size = *sizes++ = (vf32)vec_fold_each(FOLD_SUM, (vu32 *)sums);
        largest = vf32_max(size, largest), total += size - size;
        least = vf32_select(size == 0, least, vf32_min(size, least));
    }
    const float most = vf32_largest(largest) + vf32_sum(total), floor = vf32_smallest(least);
    return floor >= LEAST_SIZE_RATIO * most && floor >= FLT_MIN ? most : NAN;
}

/* Vector `i` of each key, over that key's size. Gives the channels' steps. */
static vf32 round_channels(const matrix_block *v, int64_t i, const float *inverses, vu32 *codes) {
    vf32 squares[2] = {vf32_splat(0x1p-100f), vf32_splat(0x1p-100f)}, peaks[2] = {0};
    /* A lone last key is its own partner, with no weight. */
    const int64_t last = v->rows - 1;
    for (int64_t row = 0; row <= last; row += 2) {
        UNROLL
        for (int key = 0; key < 2; key++) {
            const vf32 x = row_of(v, min64(row + key, last))[i] * inverses[row + key];
            squares[key] = vf32_fma(x, x, squares[key]);
            peaks[key] = vf32_max(vf32_abs(x), peaks[key]);
        }
    }
    const vf32 length =
        vf32_max(vf32_sqrt(squares[0] + squares[1]), 2 * vf32_max(peaks[0], peaks[1]));
    const vf32 scale = ROW_LENGTH / length;
    for (int64_t row = 0; row <= last; row += 2)
        *codes++ =
            paired_shorts(short_of(row_of(v, row)[i] * inverses[row], scale),
                          short_of(row_of(v, min64(row + 1, last))[i] * inverses[row + 1], scale));
    return length / ROW_LENGTH;
}

bool round_values(const matrix_block *values, short_values *to) {
    const matrix_block v = *values;
    const int64_t vectors = clear_padding(&v), key_vectors = ceil_div(v.rows, LANES);
    vf32 *sizes = (vf32 *)to->sizes, *inverses = sizes + key_vectors;
    const float largest = measure_values(&v, sizes);
    if (isnan(largest)) return false;
    for (int64_t i = 0; i < key_vectors; i++) {
        inverses[i] = inverse_or_zero(sizes[i]);
        sizes[i] *= inverse_or_zero(vf32_splat(largest));
    }
    to->width = v.depth, to->words = round_up(ceil_div(v.rows, 2), SHORT_WORDS);
    for (int64_t i = 0; i < vectors; i++)
        ((vf32 *)to->steps)[i] =
            round_channels(&v, i, (float *)inverses, to->codes + i * to->words) * largest;
    return true;
}

enum { KEYS_AT_ONCE = 4 };

/* e^x for x <= 0, to 3e-6 of its value, and never under 1e-30, so that no product is subnormal.
 * The vectors go through each step together, or their long chains would fill the CPU's window. */
INLINE void rough_exps(int count, vf32 x[KEYS_AT_ONCE]) {
    static const float c[] = {0x1.ffffe8p-1f, 0x1.62e0dcp-1f, 0x1.ec06dap-3f, 0x1.ca1442p-5f,
                              0x1.3997d6p-7f};
    const vf32 bias = vf32_splat(SHORT_BIAS + 127), log2_e = vf32_splat(LOG2_E);
    vf32 powers[KEYS_AT_ONCE], sums[KEYS_AT_ONCE];
    UNROLL
    for (int i = 0; i < count; i++) {
        x[i] = vf32_max(vf32_splat(-69), x[i]);
        powers[i] = vf32_fma(x[i], log2_e, bias);
        VEC_OPAQUE(powers[i]);
    }
    UNROLL
    for (int i = 0; i < count; i++) {
        x[i] = vf32_fma(x[i], log2_e, bias - powers[i]);
        sums[i] = vf32_splat(c[COUNT_OF(c) - 1]);
        VEC_OPAQUE(x[i]);
    }
    UNROLL
    for (int term = COUNT_OF(c) - 2; term >= 0; term--) {
        UNROLL
        for (int i = 0; i < count; i++) {
            sums[i] = vf32_fma(sums[i], x[i], vf32_splat(c[term]));
            VEC_OPAQUE(sums[i]);
        }
    }
    UNROLL
    for (int i = 0; i < count; i++) x[i] = sums[i] * (vf32)((vu32)powers[i] << 23);
}

/* Leaves each weight times its key's size. */
INLINE void weigh_keys(int count, vf32 *logits, vf32 top, const float *sizes, vf32 *sum,
                       vf32 *squares) {
    vf32 weights[KEYS_AT_ONCE];
    UNROLL
    for (int i = 0; i < count; i++) weights[i] = logits[i * PANEL_VECTORS] - top;
    rough_exps(count, weights);
    UNROLL
    for (int i = 0; i < count; i++) {
        const vf32 sized = logits[i * PANEL_VECTORS] = weights[i] * sizes[i];
        *sum += weights[i], *squares = vf32_fma(sized, sized, *squares);
    }
}

void weigh_in_shorts(vector_column logits, running_softmax *state, const short_values *v,
                     short_panel *to, int vector) {
    const vf32 top = top_logit(logits, state->top);
    const float *sizes = v->sizes;
    vf32 sum = {0}, squares = vf32_splat(0x1p-100f), *at = logits.data;
    int64_t key = 0;
    for (; key + KEYS_AT_ONCE <= logits.count;
         key += KEYS_AT_ONCE, at += KEYS_AT_ONCE * PANEL_VECTORS)
        weigh_keys(KEYS_AT_ONCE, at, top, sizes + key, &sum, &squares);
    for (; key < logits.count; key++, at += PANEL_VECTORS)
        weigh_keys(1, at, top, sizes + key, &sum, &squares);
    for (; key < 2 * v->words; key++, at += PANEL_VECTORS) *at = (vf32){0};

    const vf32 length = vf32_sqrt(squares), scale = PANEL_LENGTH / length;
    to->steps[vector] = length / PANEL_LENGTH;
    vu32 *word = to->words + vector;
    for (const vf32 *pair = logits.data; pair < at;) {
        UNROLL
        for (int i = 0; i < SHORT_WORDS; i++, pair += 2 * PANEL_VECTORS, word += PANEL_VECTORS)
            *word = paired_shorts(short_of(pair[0], scale), short_of(pair[PANEL_VECTORS], scale));
    }
    to->shrinks[vector] = advance_softmax(state, top, sum);
}
