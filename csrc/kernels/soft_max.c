#include "kernels/soft_max.h"

#include <float.h>

#include "kernels/mask.h"
#include "kernels/rows.h"
#include "simd/math.h"

enum { GROUP = 4, LINE_FLOATS = CACHE_LINE / sizeof(float) };

/* With nothing to add to x, a positive scale waits until the maximum is off. The difference is then
 * exact for logits far from zero, and nothing overflows. */
INLINE bool scales_late(const soft_max_form *form) {
    return form->mask_type == NO_MASK && !form->has_sinks && form->scale > 0 && form->scale < 1e38f;
}

/* What turns a difference of logits into a power of 2. */
INLINE float exponent_rate(const soft_max_form *form) {
    return scales_late(form) ? form->scale * LOG2_E : LOG2_E;
}

INLINE vf32 logits_at(int type, int mask_type, const soft_max_row *row, float scale, int64_t i,
                      int64_t count) {
    const vf32 x = floats_load_some(type, row->x + i * type_bytes(type), count);
    if (mask_type == NO_MASK) return x * scale;
    const char *at = row->mask + i * type_bytes(mask_type);
    const vf32 mask =
        count == LANES ? mask_load(mask_type, at) : mask_load_part(mask_type, at, count);
    return vf32_fma(x, vf32_splat(scale), mask_type == TYPE_bool ? mask : mask * row->slope);
}

/* A top is never NaN or -infinity, so that a masked logit less its top is still -infinity. */
INLINE void find_logits_as(int type, int mask_type, float scale, const soft_max_row *rows,
                           int count, int64_t columns, float *logits, vf32 *tops) {
    const int64_t whole = columns & -LANES, rest = columns % LANES;
    for (int r = 0; r < count; r++, logits += round_up(columns, LANES)) {
        const soft_max_row row = rows[r];
        vf32 top = vf32_splat(-FLT_MAX), other = top;
        int64_t i = 0;
        for (; i + 2 * LANES <= whole; i += 2 * LANES) {
            const vf32 a = logits_at(type, mask_type, &row, scale, i, LANES);
            const vf32 b = logits_at(type, mask_type, &row, scale, i + LANES, LANES);
            vf32_store(logits + i, a);
            vf32_store(logits + i + LANES, b);
            top = vf32_max(a, top);
            other = vf32_max(b, other);
        }
        if (i < whole) {
            const vf32 a = logits_at(type, mask_type, &row, scale, i, LANES);
            vf32_store(logits + i, a);
            top = vf32_max(a, top);
        }
        if (rest) {
            const vf32 b =
                vf32_pad(logits_at(type, mask_type, &row, scale, whole, rest), rest, -INFINITY);
            vf32_store(logits + whole, b);
            other = vf32_max(b, other);
        }
        tops[r] = vf32_max(top, other);
    }
}

INLINE void find_logits_of(int type, const soft_max_form *form, const soft_max_row *rows, int count,
                           int64_t columns, float *logits, vf32 *tops) {
    const float scale = scales_late(form) ? 1 : form->scale;
    switch (form->mask_type) {
    case NO_MASK:
        return find_logits_as(type, NO_MASK, scale, rows, count, columns, logits, tops);
    case TYPE_f32:
        return find_logits_as(type, TYPE_f32, scale, rows, count, columns, logits, tops);
    case TYPE_f16:
        return find_logits_as(type, TYPE_f16, scale, rows, count, columns, logits, tops);
    case TYPE_bf16:
        return find_logits_as(type, TYPE_bf16, scale, rows, count, columns, logits, tops);
    case TYPE_bool:
        return find_logits_as(type, TYPE_bool, scale, rows, count, columns, logits, tops);
    default:
        __builtin_trap();
    }
}

static void find_logits(const soft_max_form *form, const soft_max_row *rows, int count,
                        int64_t columns, float *logits, vf32 *tops) {
    WITH_FLOAT_TYPE(form->type, find_logits_of, form, rows, count, columns, logits, tops);
}

INLINE vf32 weight_of(vf32 logit, vf32 top, float rate) {
    return vf32_exp2_nonpositive((logit - top) * rate);
}

/* What the passes before and after this one will touch, fetched while it computes. */
typedef struct {
    uintptr_t x, mask, y;
    int64_t step, mask_step;
} upcoming;

INLINE upcoming upcoming_after(const soft_max_form *form, const soft_max_row *row, bool masked) {
    return (upcoming){(uintptr_t)row->x + form->x_ahead, (uintptr_t)row->mask + form->mask_ahead,
                      (uintptr_t)row->y, LINE_FLOATS * type_bytes(form->type),
                      masked ? LINE_FLOATS * type_bytes(form->mask_type) : 0};
}

INLINE void fetch(upcoming *next, bool masked) {
    __builtin_prefetch((const void *)next->x);
    __builtin_prefetch((const void *)next->y);
    if (masked) __builtin_prefetch((const void *)next->mask);
    next->x += next->step;
    next->y += next->step;
    next->mask += next->mask_step;
}

INLINE bool all_masked(const vf32 logits[GROUP]) {
    vi32 differing = {0};
    UNROLL
    for (int k = 0; k < GROUP; k++) differing |= (vi32)logits[k] ^ (vi32)vf32_splat(-INFINITY);
    return vi32_is_zero(differing);
}

/* Gives the lanes of the sum of `columns` weights, a multiple of LANES. */
INLINE vf32 weigh(bool masked, const float *logits, float *weights, int64_t columns, vf32 top,
                  float rate, upcoming next) {
    vf32 sum = {0};
    int64_t i = 0;
    for (; i + GROUP * LANES <= columns; i += GROUP * LANES) {
        UNROLL
        for (int k = 0; k < GROUP * LANES; k += LINE_FLOATS) fetch(&next, masked);
        vf32 v[GROUP];
        UNROLL
        for (int k = 0; k < GROUP; k++) v[k] = vf32_load(logits + i + k * LANES);
        if (masked && all_masked(v)) {
            UNROLL
            for (int k = 0; k < GROUP; k++) vf32_store(weights + i + k * LANES, (vf32){0});
            continue;
        }
        UNROLL
        for (int k = 0; k < GROUP; k++) {
            v[k] = weight_of(v[k], top, rate);
            vf32_store(weights + i + k * LANES, v[k]);
        }
        sum += (v[0] + v[1]) + (v[2] + v[3]);
    }
    for (; i < columns; i += LANES) {
        if (i % LINE_FLOATS == 0) fetch(&next, masked);
        const vf32 weight = weight_of(vf32_load(logits + i), top, rate);
        vf32_store(weights + i, weight);
        sum += weight;
    }
    return sum;
}

INLINE void weigh_rows_as(bool masked, const soft_max_form *form, const soft_max_row *rows,
                          int count, int64_t padded, const float *logits, float *weights,
                          const float *tops, vf32 *sums) {
    const soft_max_form own = *form;
    const float rate = exponent_rate(form);
    for (int r = 0; r < count; r++)
        sums[r] = weigh(masked, logits + r * padded, weights + r * padded, padded,
                        vf32_splat(tops[r]), rate, upcoming_after(&own, rows + r, masked));
}

static void weigh_rows(const soft_max_form *form, const soft_max_row *rows, int count,
                       int64_t padded, const float *logits, float *weights, const float *tops,
                       vf32 *sums) {
    if (form->mask_type == NO_MASK)
        weigh_rows_as(false, form, rows, count, padded, logits, weights, tops, sums);
    else
        weigh_rows_as(true, form, rows, count, padded, logits, weights, tops, sums);
}

INLINE void divide_rows_as(int type, const soft_max_row *rows, int count, int64_t columns,
                           const float *weights, const float *factors) {
    const int64_t whole = columns & -LANES, rest = columns % LANES, size = type_bytes(type);
    for (int r = 0; r < count; r++, weights += round_up(columns, LANES)) {
        char *y = rows[r].y;
        const float factor = factors[r];
        for (int64_t i = 0; i < whole; i += LANES)
            floats_store(type, y + i * size, vf32_load(weights + i) * factor);
        if (rest)
            floats_store_part(type, y + whole * size,
                              vf32_load_part(weights + whole, rest) * factor, rest);
    }
}

static void divide_rows(int type, const soft_max_row *rows, int count, int64_t columns,
                        const float *weights, const float *factors) {
    WITH_FLOAT_TYPE(type, divide_rows_as, rows, count, columns, weights, factors);
}

/* A sum is at least 1, or NaN, or 0 in a fully masked row, whose weights are then 0 too. */
INLINE vf32 reciprocal_of_sum(vf32 sum) { return 1 / vf32_max(vf32_splat(0.5f), sum); }

void soft_max_rows(const soft_max_form *form, const soft_max_row *rows, int count, int64_t columns,
                   float *scratch) {
    vf32 lanes[LANES], sinks = vf32_splat(-INFINITY);
    float per_row[LANES];
    if (form->has_sinks)
        for (int r = 0; r < count; r++) sinks[r] = rows[r].sink;

    find_logits(form, rows, count, columns, scratch, lanes);
    const vf32 tops = vf32_max(sinks, vf32_fold_rows(FOLD_MAX, lanes, count));
    vf32_store(per_row, tops);
    weigh_rows(form, rows, count, round_up(columns, LANES), scratch, scratch, per_row, lanes);
    const vf32 sums = vf32_fold_rows(FOLD_SUM, lanes, count) + weight_of(sinks, tops, LOG2_E);
    vf32_store(per_row, reciprocal_of_sum(sums));
    divide_rows(form->type, rows, count, columns, scratch, per_row);
}

soft_max_segment soft_max_weigh(const soft_max_form *form, const soft_max_row *part,
                                int64_t columns, float *scratch, float *weights) {
    const int64_t whole = columns & -LANES, rest = columns % LANES;
    vf32 lanes;
    find_logits(form, part, 1, columns, scratch, &lanes);
    const float top = vf32_largest(lanes);
    weigh_rows(form, part, 1, whole, scratch, weights, &top, &lanes);
    if (rest) {
        const vf32 last =
            weight_of(vf32_load(scratch + whole), vf32_splat(top), exponent_rate(form));
        vf32_store_part(weights + whole, last, rest);
        lanes += last;
    }
    return (soft_max_segment){.top = top, .sum = vf32_sum(lanes)};
}

void soft_max_merge(const soft_max_form *form, float sink, soft_max_segment *segments,
                    int64_t count) {
    float largest = sink;
    for (int64_t s = 0; s < count; s++)
        if (segments[s].top > largest) largest = segments[s].top;
    const vf32 top = vf32_splat(largest);
    double sum = weight_of(vf32_splat(sink), top, LOG2_E)[0];
    for (soft_max_segment *s = segments; s < segments + count; s++) {
        s->factor = weight_of(vf32_splat(s->top), top, exponent_rate(form))[0];
        sum += (double)s->sum * s->factor;
    }
    const float reciprocal = reciprocal_of_sum(vf32_splat((float)sum))[0];
    for (int64_t s = 0; s < count; s++) segments[s].factor *= reciprocal;
}

void soft_max_finish(const soft_max_form *form, const soft_max_row *part, int64_t columns,
                     const float *weights, float factor) {
    divide_rows(form->type, part, 1, columns, weights, &factor);
}
