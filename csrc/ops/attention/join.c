#include "ops/attention/join.h"

#include "kernels/rows.h"
#include "ops/logit_terms.h"
#include "simd/math.h"

INLINE float weight_of(float logit, float top) {
    return logit == top ? 1 : vf32_exp2_nonpositive(vf32_splat((logit - top) * LOG2_E))[0];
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
    const sim_tensor *out = a->out;
    char *to =
        (char *)out->data + row.head * out->nb[1] + row.query * out->nb[2] + row.batch * out->nb[3];
    const float inverse = total ? 1 / total : 0;
    vi32 special = {0};
    for (int64_t i = 0; i < width; i += LANES) {
        vf32 sum = {0};
        for (const float *p = partials; p < partials + count * size; p += size)
            sum = vf32_fma(vf32_load(p + i), vf32_splat(p[width + PARTIAL_TOP]), sum);
        sum *= inverse;
        special |= sum - sum != 0;
        if (!rows_are_dense(out))
            vf32_store(partials + i, sum);
        else
            floats_store_some(TYPE_f32, to + i * sizeof(float), sum, min64(LANES, out->ne[0] - i));
    }
    if (!rows_are_dense(out)) row_from_f32(TYPE_f32, partials, to, out->nb[0], out->ne[0]);
    return !vi32_any(special);
}
