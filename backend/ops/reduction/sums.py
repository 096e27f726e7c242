"""SUM, SUM_ROWS, MEAN, CUMSUM and COUNT_EQUAL."""

from typing import Any

import numpy as np

from backend.dtypes import FLOATS, I64, INDICES
from backend.eager import call
from backend.ops import checks
from backend.ops.reduction.family import reduction
from backend.ops.spec import Op
from backend.ops.values import float64
from backend.quantized import Array
from backend.tensor import Tensor
from backend.typing import In, Out, T

sum = reduction("SUM_ROWS", lambda x: x.sum(-1), "The sum over some axes.", "sum", whole="SUM")
mean = reduction(
    "MEAN", lambda x: x.sum(-1) / x.shape[-1], "The mean over some axes; NaN if empty."
)


def cumsum(x: In[T], axis: int | None = None, *, out: Out[T] = None) -> T:
    """The running sum along an axis.

    Parameters
    ----------
    x
        f32, f16 or bf16; integers are refused.
    axis
        None flattens `x` first, as in NumPy.
    out
        Where to write the result, in any float type. It may be `x`.

    Returns
    -------
    The type and shape of `x`. Unlike NumPy's, each sum is kept in double precision, rounded once.
    """
    return call(_build_cumsum, (x,), (axis,), out)


def _build_cumsum(x: Tensor, axis: Any, out: Any) -> Tensor:
    checks.operand("x", x, FLOATS)
    if not x.ndim or (axis is None and x.ndim > 1):
        x = x.reshape(-1)
    # The node counts its axis as ggml does, from the innermost.
    dim = x.ndim - 1 - checks.axis("axis", 0 if axis is None else axis, x.ndim)
    return CUMSUM.node((x,), checks.out_type(out, x.dtype, FLOATS), x.shape, out, dim=dim)


def count_equal(a: In[T], b: In[T], *, out: Out[T] = None) -> T:
    """`(a == b).sum()`: how many predictions match their labels.

    Parameters
    ----------
    a, b
        i32 or i64, of one type and shape; they do not broadcast.
    out
        Where to write the result.

    Returns
    -------
    An i64 of shape `()`.
    """
    return call(_build_count_equal, (a, b), (), out)


def _build_count_equal(a: Tensor, b: Tensor, out: Any) -> Tensor:
    checks.operand("a", a, INDICES)
    checks.operand("b", b, (a.dtype,))
    checks.shape_rule("b", b, b.shape == a.shape, f"it must be a's {a.shape}")
    return COUNT_EQUAL.node((a, b), I64, (), out)


def _cumsum_reference(node: Tensor, x: Array) -> Array:
    return np.cumsum(float64(x), axis=-1 - node.params["dim"])


CUMSUM = Op("CUMSUM", ("x",), _cumsum_reference, in_place=("x",))
COUNT_EQUAL = Op("COUNT_EQUAL", ("a", "b"), lambda node, a, b: np.int64(np.count_nonzero(a == b)))
