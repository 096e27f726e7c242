#include "kernels/short_rounding.h"

#include "simd/math.h"

/* The two lengths, less room for rounding. */
#define PANEL_LENGTH 32700.0f
#define ROW_LENGTH 65000.0f

/* Rounding moves a logit by about 1e-5 of its query's length times the longest key's, both counted
 * in spreads. Rounding the result to f16 moves that by 2e-4, so this product is always safe. */
#define SAFE_PRODUCT 35.0f
/* Rounding a query to f16 moves a logit by 2e-4 of its length, which allows more where no channel
 * of the query holds over a quarter of its square, and no key stands out. */
#define MOST_QUERY_LENGTH 16.0f
#define MOST_KEY_LENGTH 32.0f
#define MOST_CHANNEL_SHARE 0.25f
/* Of squared lengths, to their mean over the tile. */
#define MOST_KEY_RATIO 4.0f
#define LEAST_VALUE_RATIO 0.125f

/* The low half of each lane is the nearest integer. */
INLINE vu32 rounded(vf32 x, vf32 scale) { return (vu32)vf32_fma(x, scale, vf32_splat(0x1.8p23f)); }
INLINE vu32 paired(vu32 low, vu32 high) { return (low & 0xFFFF) | high << 16; }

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

typedef enum { PLAIN_SUM, DISTANCE_SUM, SQUARE_SUM, LARGEST } column_fold;

INLINE vf32 fold_step(column_fold kind, vf32 total, vf32 x, vf32 given) {
    if (kind == LARGEST) return vf32_max(vf32_abs(x), total);
    if (kind == SQUARE_SUM) return vf32_fma(x * given, x * given, total);
    return total + (kind == PLAIN_SUM ? x : vf32_abs(x - given));
}

/* Over the rows, of vector `i`. `given` is what distances are from, or scales what is squared. */
INLINE vf32 fold_column(column_fold kind, const matrix_block *x, int64_t i, vf32 given) {
    vf32 totals[4] = {0};
    int64_t row = 0;
    for (; row + 4 <= x->rows; row += 4) {
        UNROLL
        for (int c = 0; c < 4; c++)
            totals[c] = fold_step(kind, totals[c], row_of(x, row + c)[i], given);
    }
    for (; row < x->rows; row++) totals[0] = fold_step(kind, totals[0], row_of(x, row)[i], given);
    if (kind == LARGEST)
        return vf32_max(vf32_max(totals[0], totals[1]), vf32_max(totals[2], totals[3]));
    return (totals[0] + totals[1]) + (totals[2] + totals[3]);
}

void round_keys(const matrix_block *keys, short_keys *to) {
    const matrix_block k = *keys;
    const int64_t vectors = clear_padding(&k);
    vf32 *centres = (vf32 *)to->centres, *spreads = (vf32 *)to->spreads;
    vf32 *inverses = (vf32 *)to->codes.scales;
    for (int64_t i = 0; i < vectors; i++) {
        centres[i] = fold_column(PLAIN_SUM, &k, i, (vf32){0}) / (float)k.rows;
        /* A normal variable's deviation, from its mean distance, which cannot underflow. */
        spreads[i] = fold_column(DISTANCE_SUM, &k, i, centres[i]) * (1.25f / k.rows);
        inverses[i] = inverse_or_zero(spreads[i]);
    }
    vf32 peak = {0};
    float longest = 0, total = 0;
    for (int64_t row = 0; row < k.rows; row++) {
        vf32 squares = {0};
        for (int64_t i = 0; i < vectors; i++) {
            const vf32 x = (row_of(&k, row)[i] - centres[i]) * inverses[i];
            squares = vf32_fma(x, x, squares);
        }
        const float square = vf32_sum(squares);
        peak = vf32_max(squares, peak);
        longest = square > longest ? square : longest;
        total += square;
    }
    /* No element may pass half of the length. Keys that are not finite get a length of NaN. */
    const float halves = 4 * vf32_largest(peak), square = halves > longest ? halves : longest;
    to->longest = sqrtf(square + 1 + (total - total));
    to->is_even = longest * k.rows <= MOST_KEY_RATIO * total && to->longest <= MOST_KEY_LENGTH;
    const vf32 scale = vf32_splat(ROW_LENGTH / to->longest);
    short_rows *codes = &to->codes;
    codes->rows = k.rows, codes->stride = vectors * VEC_BYTES / 2, codes->word_stride = 4;
    codes->words = ceil_div(k.depth, 2);
    char *code = codes->data;
    for (int64_t row = 0; row < k.rows; row++) {
        for (int64_t i = 0; i < vectors; i++, code += VEC_BYTES / 2) {
            const vf32 x = (row_of(&k, row)[i] - centres[i]) * inverses[i];
            const vu16 halves = vu16_from_u32(rounded(x, scale) & 0xFFFF);
            memcpy(code, &halves, VEC_BYTES / 2);
        }
    }
    for (int64_t row = 0; row <= k.rows; row++) codes->scales[row] = to->longest / ROW_LENGTH;
}

bool round_queries(const vf32 *q, const short_keys *keys, short_panel *to) {
    const int64_t depth = 2 * keys->codes.words;
    const float *centres = keys->centres, *spreads = keys->spreads;
    vf32 squares[PANEL_VECTORS] = {0}, peaks[PANEL_VECTORS] = {0}, offsets[PANEL_VECTORS] = {0};
    for (int64_t d = 0; d < depth; d++) {
        UNROLL
        for (int v = 0; v < PANEL_VECTORS; v++) {
            if (v >= to->vectors) break;
            const vf32 x = q[d * PANEL_VECTORS + v] * spreads[d], square = x * x;
            squares[v] += square;
            peaks[v] = vf32_max(square, peaks[v]);
            offsets[v] = vf32_fma(q[d * PANEL_VECTORS + v], vf32_splat(centres[d]), offsets[v]);
        }
    }
    vf32 scales[PANEL_VECTORS] = {0};
    UNROLL
    for (int v = 0; v < PANEL_VECTORS; v++) {
        if (v >= to->vectors) break;
        const vf32 length = vf32_sqrt(squares[v] + 0x1p-40f);
        vi32 is_fine = length * keys->longest <= SAFE_PRODUCT;
        if (keys->is_even)
            is_fine |=
                (length <= MOST_QUERY_LENGTH) & (peaks[v] <= MOST_CHANNEL_SHARE * squares[v]);
        if (vi32_any(~is_fine)) return false;
        scales[v] = PANEL_LENGTH / length;
        to->scales[v] = length / PANEL_LENGTH, to->offsets[v] = offsets[v];
    }
    vu32 *words = to->words;
    for (int64_t d = 0; d < depth; d += 2, q += 2 * PANEL_VECTORS, words += PANEL_VECTORS) {
        const float first = spreads[d], second = spreads[d + 1];
        UNROLL
        for (int v = 0; v < PANEL_VECTORS; v++)
            if (v < to->vectors)
                words[v] = paired(rounded(q[v] * first, scales[v]),
                                  rounded(q[PANEL_VECTORS + v] * second, scales[v]));
    }
    return true;
}

bool round_values(const matrix_block *values, short_rows *to) {
    const matrix_block v = *values;
    const int64_t vectors = clear_padding(&v);
    vf32 *scales = (vf32 *)to->scales;
    for (int64_t i = 0; i < vectors; i++) {
        const vf32 inverse = inverse_or_zero(fold_column(LARGEST, &v, i, (vf32){0}));
        const vf32 length = vf32_sqrt(fold_column(SQUARE_SUM, &v, i, inverse));
        scales[i] = ROW_LENGTH / vf32_max(vf32_splat(2), length) * inverse;
    }
    to->rows = v.depth, to->stride = 4, to->word_stride = vectors * VEC_BYTES;
    to->words = ceil_div(v.rows, 2);
    vu32 *words = (vu32 *)to->data;
    float least = INFINITY, total = 0;
    for (int64_t row = 0; row < v.rows; row += 2) {
        /* A lone last key is its own partner, with no weight. */
        const vf32 *pair[] = {row_of(&v, row), row_of(&v, min64(row + 1, v.rows - 1))};
        vf32 squares[2] = {0};
        for (int64_t i = 0; i < vectors; i++) {
            const vf32 low = pair[0][i] * scales[i], high = pair[1][i] * scales[i];
            squares[0] = vf32_fma(low, low, squares[0]),
            squares[1] = vf32_fma(high, high, squares[1]);
            *words++ = paired(rounded(low, vf32_splat(1)), rounded(high, vf32_splat(1)));
        }
        for (int key = 0; key < 2; key++) {
            const float square = vf32_sum(squares[key]);
            least = square < least ? square : least;
            total += square;
        }
    }
    for (int64_t i = 0; i < vectors; i++) scales[i] = inverse_or_zero(scales[i]);
    return total < INFINITY && least * v.rows >= LEAST_VALUE_RATIO * total;
}

void round_weights(const vf32 *weights, int64_t keys, short_panel *to) {
    const matrix_block columns = {(const char *)weights, TYPE_f32, keys, PANEL_ROWS,
                                  PANEL_BYTES,           4};
    for (int v = 0; v < to->vectors; v++) {
        const vf32 length =
            vf32_sqrt(fold_column(SQUARE_SUM, &columns, v, vf32_splat(1)) + 0x1p-100f);
        const vf32 scale = PANEL_LENGTH / length, *weight = weights + v;
        to->scales[v] = length / PANEL_LENGTH;
        vu32 *word = to->words + v;
        for (int64_t key = 0; key + 1 < keys;
             key += 2, weight += 2 * PANEL_VECTORS, word += PANEL_VECTORS)
            *word = paired(rounded(weight[0], scale), rounded(weight[PANEL_VECTORS], scale));
        if (keys % 2) *word = paired(rounded(*weight, scale), (vu32){0});
    }
}
