#include "kernels/map.h"

#include "simd/math.h"

INLINE vf32 silu(vf32 x) { return x * vf32_sigmoid(x); }

/* (1 + tanh(u)) / 2 is sigmoid(2u), which keeps its precision far below zero. */
INLINE vf32 gelu(vf32 x) {
    const float slope = (float)(M_2_SQRTPI * M_SQRT2);
    return x * vf32_sigmoid(x * vf32_fma(x * x, vf32_splat(0.044715f * slope), vf32_splat(slope)));
}

INLINE vf32 apply(mapping map, vf32 a, vf32 b) {
    switch (map.function) {
    case MAP_ADD:
        return a + b;
    case MAP_SUB:
        return a - b;
    case MAP_MUL:
        return a * b;
    case MAP_DIV:
        return a / b;
    case MAP_SCALE:
        return vf32_fma(a, vf32_splat(map.scale), vf32_splat(map.bias));
    case MAP_SILU:
        return silu(a);
    case MAP_GELU:
        return gelu(a);
    case MAP_SWIGLU:
        return silu(a) * b;
    default:
        return gelu(a) * b;
    }
}

INLINE void map_with(mapping map, const float *a, const float *b, float *y, int64_t count) {
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        vf32_store(y + i, apply(map, vf32_load(a + i), vf32_load(b + i)));
    const int64_t rest = count - i;
    if (rest)
        vf32_store_part(y + i, apply(map, vf32_load_part(a + i, rest), vf32_load_part(b + i, rest)),
                        rest);
}

void map_floats(const mapping *map, const float *a, const float *b, float *y, int64_t count) {
    switch (map->function) {
#define X(name)                                                                                    \
    case MAP_##name:                                                                               \
        return map_with((mapping){MAP_##name, map->scale, map->bias}, a, b, y, count);
        MAP_FUNCTIONS(X)
#undef X
    }
}
