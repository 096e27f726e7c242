"""The elementwise ops that have parameters, or a rule of their own."""

import math
from typing import Any

import numpy as np

from backend.eager import call
from backend.errors import InvalidValue
from backend.ops import checks
from backend.ops.elementwise import formulas as f
from backend.ops.elementwise.family import (
    EXACT,
    FUNCTION,
    ROUNDED,
    Error,
    build_binary,
    build_gated,
    build_unary,
    real,
    row,
)
from backend.tensor import Tensor
from backend.typing import In, Out, Real, T

_AFFINE = Error(2, lambda x, scale, bias: np.abs(x * scale) + abs(bias))

ADD1 = row("binary", "ADD1", np.add, ROUNDED)
SCALE = row("unary", "SCALE", lambda x, scale, bias: x * scale + bias, _AFFINE)
CLAMP = row("unary", "CLAMP", lambda x, min, max: np.clip(x, min, max), EXACT, "clip")
LEAKY_RELU = row("unary", "LEAKY_RELU", f.leaky_relu, Error(1))
XIELU = row("unary", "XIELU", f.xielu, FUNCTION._replace(terms=f.xielu_terms))
SWIGLU_OAI = row("gated", "SWIGLU_OAI", f.swiglu_oai, FUNCTION._replace(steep=True))
SWIGLU_CLAMP = row("gated", "SWIGLU_CLAMP", f.swiglu_clamp, FUNCTION)


def add1(a: In[T], b: In[T], *, out: Out[T] = None) -> T:
    """`add` for a `b` of one element, as ggml's older op. `add` itself does the same and more."""
    return call(_build_add1, (a, real("b", b)), (), out)


def _build_add1(a: Tensor, b: Tensor, out: Any) -> Tensor:
    checks.operand("b", b)
    checks.shape_rule("b", b, all(size == 1 for size in b.shape), "it must hold one element")
    return build_binary(a, b, ADD1, out)


def scale(x: In[T], scale: Real, bias: Real = 0.0, *, out: Out[T] = None) -> T:
    """`x * scale + bias`.

    Parameters
    ----------
    x
        f32, f16 or bf16; integers are refused.
    scale, bias
        Numbers that are finite in f32. They may depend on an extent, as `1 / n` does.
    out
        Where to write the result. It may be `x`.

    Returns
    -------
    The type and shape of `x`.
    """
    return call(_build_scale, (x,), (scale, bias), out)


def _build_scale(x: Tensor, scale: Any, bias: Any, out: Any) -> Tensor:
    scale, bias = checks.number("scale", scale), checks.number("bias", bias)
    return build_unary(x, SCALE, out, scale=scale, bias=bias)


def clip(x: In[T], min: float | None = None, max: float | None = None, *, out: Out[T] = None) -> T:
    """`x`, held between two limits. A NaN stays NaN.

    Parameters
    ----------
    x
        f32, f16 or bf16; integers are refused.
    min, max
        Numbers, and not arrays as in NumPy. None or an infinity leaves that side open. A `min`
        above `max` is refused, since NumPy and ggml disagree on which would win.
    out
        Where to write the result. It may be `x`.

    Returns
    -------
    The type and shape of `x`.
    """
    return call(_build_clip, (x,), (min, max), out)


def _limit(name: str, value: Any, default: float) -> float:
    if value is None:
        return default
    if isinstance(value, float | np.floating) and math.isinf(value):
        return float(value)
    return float(np.float32(checks.number(name, value)))


def _build_clip(x: Tensor, low: Any, high: Any, out: Any) -> Tensor:
    low, high = _limit("min", low, -math.inf), _limit("max", high, math.inf)
    if low > high:
        raise InvalidValue(f"min is {low}; it must not be above max, which is {high}")
    return build_unary(x, CLAMP, out, min=low, max=high)


def leaky_relu(x: In[T], negative_slope: float = 0.01, *, out: Out[T] = None) -> T:
    """`x` where it is positive, and otherwise `x * negative_slope`.

    Parameters
    ----------
    x
        f32, f16 or bf16; integers are refused.
    negative_slope
        A number that is finite in f32.
    out
        Where to write the result. It may be `x`.

    Returns
    -------
    The type and shape of `x`.
    """
    return call(_build_leaky_relu, (x,), (negative_slope,), out)


def _build_leaky_relu(x: Tensor, slope: Any, out: Any) -> Tensor:
    return build_unary(x, LEAKY_RELU, out, negative_slope=checks.number("negative_slope", slope))


def xielu(
    x: In[T],
    alpha_n: float,
    alpha_p: float,
    beta: float = 0.5,
    eps: float = -1e-6,
    *,
    out: Out[T] = None,
) -> T:
    """`p * x^2 + beta * x` where `x > 0`, and otherwise `n * (expm1(min(x, eps)) - x) + beta * x`.

    Parameters
    ----------
    x
        f32, f16 or bf16; integers are refused.
    alpha_n, alpha_p
        As a checkpoint stores them: `n` is `beta + softplus(alpha_n)`, and `p` is
        `softplus(alpha_p)`. The node's parameters of these names are `n` and `p`.
    beta, eps
        Numbers that are finite in f32.
    out
        Where to write the result. It may be `x`.

    Returns
    -------
    The type and shape of `x`.
    """
    return call(_build_xielu, (x,), (alpha_n, alpha_p, beta, eps), out)


def _build_xielu(x: Tensor, alpha_n: Any, alpha_p: Any, beta: Any, eps: Any, out: Any) -> Tensor:
    beta, eps = checks.number("beta", beta), checks.number("eps", eps)
    n = checks.number("alpha_n", beta + f.softplus(checks.number("alpha_n", alpha_n)))
    p = float(f.softplus(checks.number("alpha_p", alpha_p)))
    return build_unary(x, XIELU, out, alpha_n=n, alpha_p=p, beta=beta, eps=eps)


def swiglu_oai(
    gate: In[T],
    up: In[T] | None = None,
    *,
    alpha: float = 1.702,
    limit: float = 7.0,
    swapped: bool = False,
    out: Out[T] = None,
) -> T:
    """gpt-oss's gate: `g * sigmoid(alpha * g) * (clip(up, -limit, limit) + 1)`.

    Parameters
    ----------
    gate, up, swapped, out
        As for `swiglu`, which has the same result type. `g` is `min(gate, limit)`.
    alpha, limit
        Numbers that are not negative. `limit` may be infinite.
    """
    return call(_build_swiglu_oai, (gate, up), (alpha, limit, swapped), out)


def _gate_limit(limit: Any) -> float:
    return math.inf if _limit("limit", limit, 0) == math.inf else checks.number("limit", limit, 0)


def _build_swiglu_oai(
    gate: Tensor, up: Tensor | None, alpha: Any, limit: Any, swapped: Any, out: Any
) -> Tensor:
    # Rounded here, since 1 is added to a clipped value and may cancel it.
    alpha, limit = checks.number("alpha", alpha, 0), float(np.float32(_gate_limit(limit)))
    return build_gated(gate, up, SWIGLU_OAI, swapped, out, alpha=alpha, limit=limit)


def swiglu_clamp(
    gate: In[T], up: In[T] | None = None, *, limit: float, swapped: bool = False, out: Out[T] = None
) -> T:
    """`silu(min(gate, limit)) * clip(up, -limit, limit)`.

    Parameters
    ----------
    gate, up, swapped, out
        As for `swiglu`, which has the same result type.
    limit
        A number that is not negative. It may be infinite.
    """
    return call(_build_swiglu_clamp, (gate, up), (limit, swapped), out)


def _build_swiglu_clamp(
    gate: Tensor, up: Tensor | None, limit: Any, swapped: Any, out: Any
) -> Tensor:
    return build_gated(gate, up, SWIGLU_CLAMP, swapped, out, limit=_gate_limit(limit))
