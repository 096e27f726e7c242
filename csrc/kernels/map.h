/* Functions of one or two floats, element by element. Each row is a whole op:
 * X(name, ggml's name, formula, the names of its parameters...). A formula reads vectors x and b,
 * and the parameters as p[0] onwards; its helpers are in simd/math.h and kernels/formulas.h. */
#pragma once

#include "base.h"

/* clang-format off */
#define UNARY_MAPS(X) \
    X(abs, ABS, vf32_abs(x)) \
    X(sgn, SGN, sign(x)) \
    X(neg, NEG, -x) \
    X(step, STEP, vf32_max(ZERO, sign(x))) \
    X(tanh, TANH, saturating_tanh(x)) \
    X(elu, ELU, vf32_if_less(x, ZERO, vf32_expm1(x), x)) \
    X(relu, RELU, vf32_max(ZERO, x)) \
    X(sigmoid, SIGMOID, vf32_sigmoid(x)) \
    X(gelu, GELU, gelu(x)) \
    X(gelu_quick, GELU_QUICK, swish(x, QUICK_GELU_RATE)) \
    X(gelu_erf, GELU_ERF, gelu_erf(x)) \
    X(silu, SILU, vf32_silu(x)) \
    X(hardswish, HARDSWISH, vf32_faded(x, hard_sigmoid(x))) \
    X(hardsigmoid, HARDSIGMOID, hard_sigmoid(x)) \
    X(exp, EXP, vf32_exp(x)) \
    X(expm1, EXPM1, vf32_expm1(x)) \
    X(softplus, SOFTPLUS, vf32_softplus(x)) \
    X(floor, FLOOR, vf32_floor(x)) \
    X(ceil, CEIL, -vf32_floor(-x)) \
    X(round, ROUND, round_half_away(x)) \
    X(trunc, TRUNC, vf32_trunc(x)) \
    X(sqr, SQR, x * x) \
    X(sqrt, SQRT, vf32_sqrt(x)) \
    X(log, LOG, vf32_log(x)) \
    X(sin, SIN, sine(x, 0)) \
    X(cos, COS, sine(x, 1)) \
    X(scale, SCALE, vf32_fma(x, vf32_splat(p[0]), vf32_splat(p[1])), "scale", "bias") \
    X(clamp, CLAMP, at_least(p[0], at_most(p[1], x)), "min", "max") \
    X(leaky_relu, LEAKY_RELU, leaky_relu(x, p[0]), "negative_slope") \
    X(xielu, XIELU, xielu(x, p[0], p[1], p[2], p[3]), "alpha_n", "alpha_p", "beta", "eps")

#define BINARY_MAPS(X) \
    X(add, ADD, x + b) \
    X(add1, ADD1, x + b) \
    X(sub, SUB, x - b) \
    X(mul, MUL, x * b) \
    X(div, DIV, x / b)

/* x is the gate. */
#define GATED_MAPS(X) \
    X(reglu, REGLU, vf32_max(ZERO, x) * b) \
    X(geglu, GEGLU, gelu(x) * b) \
    X(swiglu, SWIGLU, vf32_silu(x) * b) \
    X(geglu_erf, GEGLU_ERF, gelu_erf(x) * b) \
    X(geglu_quick, GEGLU_QUICK, swish(x, QUICK_GELU_RATE) * b) \
    X(swiglu_oai, SWIGLU_OAI, swish(at_most(p[1], x), p[0]) * (within(p[1], b) + 1), "alpha", "limit") \
    X(swiglu_clamp, SWIGLU_CLAMP, vf32_silu(at_most(p[0], x)) * within(p[0], b), "limit")
/* clang-format on */

#define ALL_MAPS(X) UNARY_MAPS(X) BINARY_MAPS(X) GATED_MAPS(X)

enum { MAP_PARAMS = 4 };

typedef struct {
    float params[MAP_PARAMS];
    bool same_b;  /* b is one vector, which serves every vector of x */
    bool streams; /* an aligned y is written past the cache, so vec_stream_fence must follow */
} map_form;

/* `y` may be `x` or `b`. A function of one float ignores `b`. */
typedef void map_kernel(const map_form *form, const float *x, const float *b, float *y,
                        int64_t count);

#define X(name, ...) map_kernel map_##name PER_TARGET(map_##name);
ALL_MAPS(X)
#undef X
