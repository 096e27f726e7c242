#include "kernels/hadamard.h"

/* -1 in the lanes whose number has this bit, and 1 in the others. */
INLINE vf32 signs_by(int bit) {
    return vf32_select((vi32_iota() & bit) != 0, vf32_splat(-1), vf32_splat(1));
}

INLINE vf32 transform_lanes(vf32 v) {
    UNROLL
    for (int bit = 1; bit < 4; bit *= 2) {
        const vi32 partners = ((vi32_iota() & 3) ^ bit) * 0x04040404 + 0x03020100;
        v = vf32_fma(v, signs_by(bit), (vf32)vu8_shuffle((vu8)v, (vu8)partners));
    }
    /* Each round puts the sums of neighbouring quads first, and their differences after. */
    UNROLL
    for (int span = 4; span < LANES; span *= 2)
        v = vf32_fma((vf32)vu32_odd_quads((vu32)v, (vu32)v), signs_by(LANES / 2),
                     (vf32)vu32_even_quads((vu32)v, (vu32)v));
    return v;
}

void hadamard_transform(const float *from, float *to, int64_t count) {
    const float scale = 1 / sqrtf((float)count);
    for (int64_t i = 0; i < count; i += LANES)
        vf32_store(to + i, transform_lanes(vf32_load(from + i) * scale));
    for (int64_t span = LANES; span < count; span *= 2) {
        for (int64_t pair = 0; pair < count / 2; pair += LANES) {
            float *first = to + pair + (pair & -span);
            const vf32 a = vf32_load(first), b = vf32_load(first + span);
            vf32_store(first, a + b);
            vf32_store(first + span, a - b);
        }
    }
}
