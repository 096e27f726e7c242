"""RMS_NORM, NORM and L2_NORM, over the last axis, and GROUP_NORM."""

from collections.abc import Callable
from typing import Any

import numpy as np

from backend.dtypes import FLOATS
from backend.eager import call
from backend.ops import checks
from backend.ops.spec import Op
from backend.ops.values import float64
from backend.quantized import Array
from backend.tensor import MAX_RANK, Tensor
from backend.typing import In, Out, T


def rms_norm(x: In[T], eps: float = 1e-5, *, out: Out[T] = None) -> T:
    """`x / sqrt(mean(x^2) + eps)`, over the last axis.

    Parameters
    ----------
    x
        f32, f16 or bf16; integers are refused.
    eps
        Not negative. With 0, a row of zeros gives NaN.
    out
        Where to write the result. It may be `x`.

    Returns
    -------
    The type and shape of `x`, with f32's accuracy for rows of any length and values of any size.
    """
    return call(_build, (x,), (RMS_NORM, eps), out)


def norm(x: In[T], eps: float = 1e-5, *, out: Out[T] = None) -> T:
    """`(x - mean(x)) / sqrt(var(x) + eps)`, over the last axis: layer norm without its weights.

    Parameters
    ----------
    x, out
        As for `rms_norm`, which has the same result type and accuracy.
    eps
        Not negative. A constant row gives zeros, or NaN if this is 0.
    """
    return call(_build, (x,), (NORM, eps), out)


def l2_norm(x: In[T], eps: float = 1e-12, *, out: Out[T] = None) -> T:
    """`x / max(sqrt(sum(x^2)), eps)`, over the last axis, as PyTorch's `normalize`.

    Parameters
    ----------
    x, out
        As for `rms_norm`, which has the same result type and accuracy.
    eps
        Not negative. With 0, a row of zeros gives NaN.
    """
    return call(_build, (x,), (L2_NORM, eps), out)


def group_norm(x: In[T], num_groups: int, eps: float = 1e-5, *, out: Out[T] = None) -> T:
    """`norm` over each group of channels of each sample, without weights.

    Parameters
    ----------
    x
        f32, f16 or bf16, `(N, C)`, `(N, C, L)` or `(N, C, H, W)`.
    num_groups
        A group has `ceil(C / num_groups)` channels, and the last one what is left, as in ggml.
        PyTorch refuses groups of unequal size.
    eps
        Not negative.
    out
        Where to write the result. It may be `x`.

    Returns
    -------
    The type and shape of `x`.
    """
    return call(_build_groups, (x,), (num_groups, eps), out)


def _build_groups(x: Tensor, num_groups: Any, eps: Any, out: Tensor | None) -> Tensor:
    checks.operand("x", x, FLOATS, (2, 4))
    groups = checks.count("num_groups", num_groups, 1, checks.INT32_MAX)
    eps = checks.number("eps", eps, minimum=0)
    if out is not None:
        checks.has_shape("out", out, x.shape)
    as_images = (slice(None), slice(None), *[None] * (4 - x.ndim))
    images, target = x[as_images], None if out is None else out[as_images]
    node = GROUP_NORM.node((images,), x.dtype, images.shape, target, num_groups=groups, eps=eps)
    return node.reshape(x.shape)


def by_groups(node: Tensor, x: Array, function: Callable[[Array], Array]) -> Array:
    """Applies a function of rows to the groups of a GROUP_NORM."""
    result = float64(x)
    size = -(-x.shape[1] // node.params["num_groups"])
    for first in range(0, x.shape[1], size) if result.size else ():
        group = result[:, first : first + size]
        group[...] = function(group.reshape(len(x), -1)).reshape(group.shape)
    return result


def _build(x: Tensor, op: Op, eps: Any, out: Any) -> Tensor:
    checks.operand("x", x, FLOATS, (1, MAX_RANK))
    return op.node((x,), x.dtype, x.shape, out, eps=checks.number("eps", eps, minimum=0))


def _row_means(values: Array) -> Array:
    return np.asarray(values.sum(axis=-1, keepdims=True) / values.shape[-1])


def _rms_norm_reference(node: Tensor, x: Array) -> Array:
    values = float64(x)
    values /= np.sqrt(_row_means(values * values) + node.params["eps"])
    return values


def _norm_reference(node: Tensor, x: Array) -> Array:
    values = float64(x)
    return _rms_norm_reference(node, values - _row_means(values))


def _l2_norm_reference(node: Tensor, x: Array) -> Array:
    values = float64(x)
    values /= np.maximum(np.linalg.norm(values, axis=-1, keepdims=True), node.params["eps"])
    return values


def _group_norm_reference(node: Tensor, x: Array) -> Array:
    return by_groups(node, x, lambda rows: _norm_reference(node, rows))


RMS_NORM = Op("RMS_NORM", ("x",), _rms_norm_reference, in_place=("x",))
NORM = Op("NORM", ("x",), _norm_reference, in_place=("x",))
L2_NORM = Op("L2_NORM", ("x",), _l2_norm_reference, in_place=("x",))
GROUP_NORM = Op("GROUP_NORM", ("x",), _group_norm_reference, in_place=("x",))
