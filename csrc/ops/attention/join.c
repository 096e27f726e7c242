#include "ops/attention/join.h"

#include "ops/logit_terms.h"
#include "simd/math.h"

INLINE float weight_of(float logit, float top) {
    return logit == top ? 1 : vf32_exp2_nonpositive(vf32_splat((logit - top) * LOG2_E))[0];
}

/* Spoils `sums`. Gives whether the output is finite. */
static bool write_scaled(const sim_tensor *out, float *sums, float factor, char *to) {
    const int64_t width = out->ne[0], direct = rows_are_dense(out) ? width & -LANES : 0;
    vi32 largest = {0};
    for (int64_t i = 0; i < width; i += LANES) {
        const vf32 result = vf32_load(sums + i) * factor;
        largest = vi32_max(largest, (vi32)vf32_abs(result));
        vf32_store((i < direct ? (float *)to : sums) + i, result);
    }
    if (direct < width)
        row_from_f32(TYPE_f32, sums + direct, to + direct * out->nb[0], out->nb[0], width - direct);
    return !vi32_any(largest >= (vi32)vf32_splat(INFINITY));
}

bool write_row(const attention *a, attention_row row, float *partials, int64_t count) {
    const int64_t width = padded_width(a->v), size = partial_size(a);
    const float sink = sink_of(a->sinks, row.head);
    float top = sink;
    for (float *tail = partials + width; tail < partials + count * size; tail += size)
        if (tail[PARTIAL_TOP] > top) top = tail[PARTIAL_TOP];
    float total = a->sinks ? weight_of(sink, top) : 0;
    for (float *tail = partials + width; tail < partials + count * size; tail += size) {
        tail[PARTIAL_TOP] = weight_of(tail[PARTIAL_TOP], top);
        total += tail[PARTIAL_SUM] * tail[PARTIAL_TOP];
    }
    const float inverse = total ? 1 / total : 0, own_weight = partials[width + PARTIAL_TOP];
    for (const float *other = partials + size; other < partials + count * size; other += size) {
        const vf32 weight = vf32_splat(other[width + PARTIAL_TOP]);
        const float held = other == partials + size ? own_weight : 1;
        for (int64_t i = 0; i < width / LANES; i++)
            ((vf32 *)partials)[i] =
                vf32_fma(((vf32 *)other)[i], weight, ((vf32 *)partials)[i] * held);
    }
    return write_scaled(a->out, partials, count > 1 ? inverse : own_weight * inverse,
                        output_row(a, row));
}
