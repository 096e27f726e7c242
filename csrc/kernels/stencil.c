#include "kernels/stencil.h"

enum { TOGETHER = 4 };

INLINE void apply_to_vectors(combining kind, int vectors, const stencil *s, int64_t first,
                             const float *from, int64_t from_step, float *to, int64_t to_step) {
    vf32 results[TOGETHER];
    UNROLL
    for (int i = 0; i < vectors; i++) results[i] = vf32_splat(s->start);
    from += first * from_step;
    for (int tap = 0; tap < s->taps; tap++) {
        const float *values = from + s->offsets[tap];
        UNROLL
        for (int i = 0; i < vectors; i++) {
            const vf32 weight = kind == WEIGHTED_SUM ? vf32_splat(*s->weights[tap])
                                : kind == LANE_WEIGHTED_SUM
                                    ? vf32_load(s->weights[tap] + (first + i) * LANES)
                                    : (vf32){0};
            results[i] = combine(kind, results[i], vf32_load(values + i * from_step), weight);
        }
    }
    UNROLL
    for (int i = 0; i < vectors; i++) vf32_store(to + (first + i) * to_step, results[i]);
}

INLINE void apply_as(combining kind, const stencil *s, const float *from, int64_t from_step,
                     float *to, int64_t to_step, int64_t count) {
    int64_t i = 0;
    for (; i + TOGETHER <= count; i += TOGETHER)
        apply_to_vectors(kind, TOGETHER, s, i, from, from_step, to, to_step);
    for (; i < count; i++) apply_to_vectors(kind, 1, s, i, from, from_step, to, to_step);
}

void apply_stencil(const stencil *s, const float *from, int64_t from_step, float *to,
                   int64_t to_step, int64_t count) {
    switch (s->kind) {
    case WEIGHTED_SUM:
        return apply_as(WEIGHTED_SUM, s, from, from_step, to, to_step, count);
    case SUM:
        return apply_as(SUM, s, from, from_step, to, to_step, count);
    case MAXIMUM:
        return apply_as(MAXIMUM, s, from, from_step, to, to_step, count);
    case LANE_WEIGHTED_SUM:
        return apply_as(LANE_WEIGHTED_SUM, s, from, from_step, to, to_step, count);
    }
}
