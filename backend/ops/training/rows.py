"""SILU_BACK, SIGMOID_BACK, RMS_NORM_BACK and SOFT_MAX_BACK: gradients shaped like the output's."""

from typing import Any

import numpy as np

from backend.dtypes import FLOATS
from backend.eager import call
from backend.ops import checks
from backend.ops.spec import Op
from backend.ops.values import float64
from backend.quantized import Array
from backend.tensor import MAX_RANK, Param, Tensor
from backend.typing import In, Out, T


def silu_back(grad: In[T], x: In[T], *, out: Out[T] = None) -> T:
    """The gradient of `silu` with respect to its input.

    Parameters
    ----------
    grad : f32, f16 or bf16, with at least one axis
        The gradient of the output.
    x : like `grad`
        The input of `silu`.
    out : optional
        Where to write.

    Returns
    -------
    like `grad`
    """
    return call(_build_activation, (grad, x), (SILU_BACK,), out)


def sigmoid_back(grad: In[T], x: In[T], *, out: Out[T] = None) -> T:
    """The gradient of `sigmoid` with respect to its input.

    Parameters
    ----------
    grad : f32, f16 or bf16, with at least one axis
        The gradient of the output.
    x : like `grad`
        The input of `sigmoid`. PyTorch's `sigmoid_backward` takes its output instead.
    out : optional
        Where to write.

    Returns
    -------
    like `grad`
    """
    return call(_build_activation, (grad, x), (SIGMOID_BACK,), out)


def rms_norm_back(grad: In[T], x: In[T], eps: float = 1e-5, *, out: Out[T] = None) -> T:
    """The gradient of `rms_norm` with respect to its input.

    Parameters
    ----------
    grad : f32, f16 or bf16, with at least one axis
        The gradient of the output.
    x : like `grad`
        The input of `rms_norm`.
    eps : float
        As given to `rms_norm`. It must not be negative.
    out : optional
        Where to write.

    Returns
    -------
    like `grad`
    """
    return call(_build_norm, (grad, x), (eps,), out)


def soft_max_back(
    grad: In[T], y: In[T], *, scale: float = 1.0, max_bias: float = 0.0, out: Out[T] = None
) -> T:
    """The gradient of `soft_max` over the last axis: `scale * y * (grad - sum(y * grad))`.

    Parameters
    ----------
    grad : f32, f16 or bf16, with at least one axis
        The gradient of the output.
    y : like `grad`
        The output of `soft_max`, not its input.
    scale, max_bias : float
        As given to `soft_max`. ggml's op carries `max_bias`, but it cannot change the result.
    out : optional
        Where to write.

    Returns
    -------
    like `grad`
    """
    return call(_build_soft_max, (grad, y), (scale, max_bias), out)


def require_alike(name: str, first: Tensor, **others: Tensor) -> None:
    """`first` is a float tensor with rows, and the others have its type and shape."""
    checks.operand(name, first, FLOATS, (1, MAX_RANK))
    for other, x in others.items():
        checks.operand(other, x, (first.dtype,))
        checks.shape_rule(other, x, x.shape == first.shape, f"it must be {name}'s {first.shape}")


def _node(op: Op, grad: Tensor, other: Tensor, out: Any, **params: Param) -> Tensor:
    require_alike("grad", grad, **{op.sources[1]: other})
    return op.node((grad, other), grad.dtype, grad.shape, out, **params)


def _build_activation(grad: Tensor, x: Tensor, op: Op, out: Any) -> Tensor:
    return _node(op, grad, x, out)


def _build_norm(grad: Tensor, x: Tensor, eps: Any, out: Any) -> Tensor:
    return _node(RMS_NORM_BACK, grad, x, out, eps=checks.number("eps", eps, minimum=0))


def _build_soft_max(grad: Tensor, y: Tensor, scale: Any, max_bias: Any, out: Any) -> Tensor:
    scale, max_bias = checks.number("scale", scale), checks.number("max_bias", max_bias, minimum=0)
    return _node(SOFT_MAX_BACK, grad, y, out, scale=scale, max_bias=max_bias)


def _sigmoids(x: Array) -> tuple[Array, Array]:
    """Of `x` and of `-x`, since one less the first would cancel."""
    wide = float64(x)
    return 1 / (1 + np.exp(-wide)), 1 / (1 + np.exp(wide))


def _silu_reference(node: Tensor, grad: Array, x: Array) -> Array:
    on, off = _sigmoids(x)
    return np.asarray(float64(grad) * on * (1 + float64(x) * off))


def _sigmoid_reference(node: Tensor, grad: Array, x: Array) -> Array:
    on, off = _sigmoids(x)
    return np.asarray(float64(grad) * on * off)


def _rms_norm_reference(node: Tensor, grad: Array, x: Array) -> Array:
    grad, x, count = float64(grad), float64(x), x.shape[-1]
    square = (x * x).sum(axis=-1, keepdims=True) / count + node.params["eps"]
    along = (x * grad).sum(axis=-1, keepdims=True) / count
    return np.asarray((grad - x * along / square) / np.sqrt(square))


def _soft_max_reference(node: Tensor, grad: Array, y: Array) -> Array:
    grad, y = float64(grad), float64(y)
    return np.asarray(y * (grad - (y * grad).sum(axis=-1, keepdims=True)) * node.params["scale"])


SILU_BACK = Op("SILU_BACK", ("grad", "x"), _silu_reference, in_place=("grad",))
SIGMOID_BACK = Op("SIGMOID_BACK", ("grad", "x"), _sigmoid_reference, in_place=("grad",))
RMS_NORM_BACK = Op("RMS_NORM_BACK", ("grad", "x"), _rms_norm_reference, in_place=("grad", "x"))
SOFT_MAX_BACK = Op("SOFT_MAX_BACK", ("grad", "y"), _soft_max_reference, in_place=("grad", "y"))
