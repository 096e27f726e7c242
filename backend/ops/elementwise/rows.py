"""The elementwise ops without parameters: ggml's name, the reference, its error and a summary."""

import numpy as np

from backend.ops.elementwise import formulas as f
from backend.ops.elementwise.family import EXACT, FUNCTION, QUOTIENT, ROUNDED, binary, gated, unary
from backend.ops.elementwise.formulas import FADING, NEAR_ONE, STEEP

add = binary("ADD", np.add, ROUNDED, "`a + b`.")
sub = binary("SUB", np.subtract, ROUNDED, "`a - b`.")
mul = binary("MUL", np.multiply, ROUNDED, "`a * b`.")
div = binary("DIV", np.divide, QUOTIENT, "`a / b`.")

abs = unary("ABS", np.abs, EXACT, "The absolute value.")
sign = unary("SGN", np.sign, EXACT, "-1, 0 or 1, as `x` is negative, zero or positive.", "sign")
negative = unary("NEG", np.negative, EXACT, "`-x`.", "negative")
step = unary("STEP", lambda x: np.heaviside(x, 0), EXACT, "1 where `x > 0`, and otherwise 0.")
floor = unary("FLOOR", np.floor, EXACT, "The largest whole number that is not above `x`.")
ceil = unary("CEIL", np.ceil, EXACT, "The smallest whole number that is not below `x`.")
trunc = unary("TRUNC", np.trunc, EXACT, "`x` without its fraction.")
round = unary(
    "ROUND",
    f.round_half_away,
    EXACT,
    "The nearest whole number. A half goes away from zero, as in C, and not to even, as in NumPy.",
)
square = unary("SQR", np.square, ROUNDED, "`x * x`.", "square")
sqrt = unary("SQRT", np.sqrt, QUOTIENT, "The square root; NaN below 0.")
exp = unary("EXP", np.exp, FUNCTION, "`e^x`. A result below 2^-126 may be 0.")
expm1 = unary("EXPM1", np.expm1, FUNCTION, "`e^x - 1`, which keeps its precision near 0.")
log = unary("LOG", np.log, FUNCTION, "The natural logarithm; -inf at 0, and NaN below it.")
sin = unary("SIN", np.sin, FUNCTION, "The sine of an angle in radians, however large.")
cos = unary("COS", np.cos, FUNCTION, "The cosine of an angle in radians, however large.")

tanh = unary("TANH", np.tanh, NEAR_ONE, "The hyperbolic tangent.")
sigmoid = unary("SIGMOID", f.sigmoid, FUNCTION, "`1 / (1 + e^-x)`.")
softplus = unary("SOFTPLUS", f.softplus, NEAR_ONE, "`log(1 + e^x)`, which does not overflow.")
relu = unary("RELU", f.relu, EXACT, "`max(x, 0)`.")
elu = unary("ELU", f.elu, NEAR_ONE, "`x` where it is positive, and otherwise `e^x - 1`.")
silu = unary("SILU", f.swish, FADING, "`x * sigmoid(x)`.")
gelu = unary("GELU", f.gelu, STEEP, "GELU in its tanh form. PyTorch's default is `gelu_erf`.")
gelu_erf = unary("GELU_ERF", f.gelu_erf, STEEP, "The exact GELU, `x * (1 + erf(x / sqrt(2))) / 2`.")
gelu_quick = unary("GELU_QUICK", f.gelu_quick, STEEP, "`x * sigmoid(1.702 * x)`.")
hardsigmoid = unary("HARDSIGMOID", f.hardsigmoid, NEAR_ONE, "`clip((x + 3) / 6, 0, 1)`.")
hardswish = unary("HARDSWISH", f.hardswish, FADING, "`x * hardsigmoid(x)`.")

reglu = gated("REGLU", f.relu, ROUNDED, "`relu(gate) * up`.")
swiglu = gated("SWIGLU", f.swish, FADING, "`silu(gate) * up`.")
geglu = gated("GEGLU", f.gelu, STEEP, "`gelu(gate) * up`.")
geglu_erf = gated("GEGLU_ERF", f.gelu_erf, STEEP, "`gelu_erf(gate) * up`.")
geglu_quick = gated("GEGLU_QUICK", f.gelu_quick, STEEP, "`gelu_quick(gate) * up`.")
