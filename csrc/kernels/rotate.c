#include "kernels/rotate.h"

#include "kernels/rows.h"
#include "simd/math.h"

/* Whole turns come off in double precision, so a late position is as exact as an early one. */
INLINE void find_turns(int axes, const rotation *r, turn_rates rates, const double *position) {
    for (int64_t i = 0; i < round_up(r->count, LANES); i++) {
        double turns = position[0] * rates.rates[i];
        UNROLL
        for (int axis = 1; axis < axes; axis++)
            turns += position[axis] * rates.rates[axis * rates.stride + i];
        r->sines[i] = (float)(turns - ((turns + 0x1.8p52) - 0x1.8p52));
    }
}

void prepare_rotation(const rotation *r, const turn_rates *rates, const double *position,
                      float gain) {
    if (rates->axes == 1)
        find_turns(1, r, *rates, position);
    else
        find_turns(POSITION_AXES, r, *rates, position);
    for (int64_t i = 0; i < r->count; i += LANES) {
        vf32 sine, cosine;
        vf32_sin_cos(vf32_load(r->sines + i), &sine, &cosine);
        vf32_store(r->sines + i, sine * gain);
        vf32_store(r->cosines + i, cosine * gain);
    }
}

INLINE void rotate_some(rotation r, const float *x, float *y, int64_t i, int64_t count) {
    const vf32 cosine = vf32_load(r.cosines + i), sine = vf32_load(r.sines + i);
    const vf32 a = floats_load_some(TYPE_f32, x + i, count);
    if (r.neox) {
        const vf32 b = floats_load_some(TYPE_f32, x + r.count + i, count);
        floats_store_some(TYPE_f32, y + i, vf32_fma(a, cosine, -b * sine), count);
        floats_store_some(TYPE_f32, y + r.count + i, vf32_fma(b, cosine, a * sine), count);
    } else {
        const vf32 partners = (vf32)((vu64)a << 32 | (vu64)a >> 32);
        floats_store_some(TYPE_f32, y + i, vf32_fma(a, cosine, partners * sine), count);
    }
}

void rotate(const rotation *r, const float *x, float *y) {
    const rotation own = *r;
    int64_t i = 0;
    for (; i + LANES <= own.count; i += LANES) rotate_some(own, x, y, i, LANES);
    if (i < own.count) rotate_some(own, x, y, i, own.count - i);
}
