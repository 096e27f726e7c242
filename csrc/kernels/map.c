#include "kernels/map.h"

#include "kernels/formulas.h"

typedef vf32 formula(vf32 x, vf32 b, const float *p);

INLINE void map_with(formula *apply, bool binary, map_form form, const float *x, const float *b,
                     float *y, int64_t count) {
    const int64_t b_mask = form.same_b ? 0 : -1;
    int64_t i = 0;
    bool streams = form.streams && (uintptr_t)y % VEC_BYTES == 0;
    for (; i + LANES <= count; i += LANES) {
        __asm__ volatile("" : "+r"(streams)); /* or the compiler makes two of every loop */
        const vf32 second = binary ? vf32_load(b + (i & b_mask)) : ZERO;
        const vf32 result = apply(vf32_load(x + i), second, form.params);
        __builtin_expect(streams, false) ? vu8_stream(y + i, (vu8)result)
                                         : vf32_store(y + i, result);
    }
    const int64_t rest = count - i;
    if (!rest) return;
    const vf32 second = binary ? vf32_load_part(b + (i & b_mask), rest) : ZERO;
    vf32_store_part(y + i, apply(vf32_load_part(x + i, rest), second, form.params), rest);
}

#define KERNEL(binary, name, expression)                                                           \
    static inline vf32 formula_##name(vf32 x, vf32 b, const float *p) {                            \
        return (void)b, (void)p, expression;                                                       \
    }                                                                                              \
    void map_##name(const map_form *form, const float *x, const float *b, float *y, int64_t n) {   \
        map_with(formula_##name, binary, *form, x, b, y, n);                                       \
    }
#define OF_ONE(name, NAME, expression, ...) KERNEL(false, name, expression)
#define OF_TWO(name, NAME, expression, ...) KERNEL(true, name, expression)

UNARY_MAPS(OF_ONE)
BINARY_MAPS(OF_TWO)
GATED_MAPS(OF_TWO)
