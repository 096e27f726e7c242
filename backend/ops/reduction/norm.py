"""RMS_NORM and NORM, over the last axis."""

from typing import Any

import numpy as np

from backend.dtypes import FLOATS
from backend.eager import call
from backend.ops import checks
from backend.ops.spec import Op
from backend.ops.values import float64
from backend.quantized import Array
from backend.tensor import MAX_RANK, Tensor


def rms_norm(x: Any, eps: float = 1e-5, *, out: Any = None) -> Any:
    """`x / sqrt(mean(x^2) + eps)`."""
    return call(_build, (x,), (RMS_NORM, eps), out)


def norm(x: Any, eps: float = 1e-5, *, out: Any = None) -> Any:
    """`(x - mean(x)) / sqrt(var(x) + eps)`: layer normalisation without its weights."""
    return call(_build, (x,), (NORM, eps), out)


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


RMS_NORM = Op("RMS_NORM", ("x",), _rms_norm_reference, in_place=("x",))
NORM = Op("NORM", ("x",), _norm_reference, in_place=("x",))
