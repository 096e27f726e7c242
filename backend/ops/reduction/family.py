"""What turns a row into an op that folds axes away. The bridges and `testops` read ROWS.

A node folds its last axis and `more_axes` before it, and keeps them with size 1, as ggml's do."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from backend import views
from backend.dtypes import FLOATS
from backend.eager import call
from backend.errors import InvalidValue
from backend.extents import Extent
from backend.ops import checks
from backend.ops.naming import published
from backend.ops.spec import Op
from backend.ops.values import float64
from backend.quantized import Array
from backend.tensor import Tensor
from backend.typing import In, Out, T


class Row(NamedTuple):
    name: str  # of the public function
    formula: Callable[[Array], Any]  # folds the last axis of a float64 array
    whole: bool  # whether the node folds every axis, into a scalar


ROWS: dict[str, Row] = {}


class Reduction(Protocol):
    def __call__(
        self,
        x: In[T],
        axis: int | Sequence[int] | None = None,
        *,
        keepdims: bool = False,
        out: Out[T] = None,
    ) -> T: ...


def lines(node: Tensor, x: Array) -> Array:
    """A node's source in float64, with the axes that it folds merged into the last."""
    axes = x.ndim if ROWS[node.op].whole else 1 + node.params["more_axes"]
    kept = x.ndim - axes
    shape = (*x.shape[:kept], *[1] * axes * (not ROWS[node.op].whole), math.prod(x.shape[kept:]))
    return float64(x).reshape(shape)


def _op(op: str, row: Row) -> Op:
    ROWS[op] = row
    return Op(op, ("x",), lambda node, x: np.asarray(row.formula(lines(node, x))))


def reduction(
    op: str, formula: Callable[[Array], Any], summary: str, name: str = "", whole: str = ""
) -> Reduction:
    """`whole` is ggml's op for `axis=None`, where it has one."""
    row = Row(name or op.lower(), formula, False)
    ops = _op(op, row), _op(whole, row._replace(whole=True)) if whole else None

    def function(
        x: In[T],
        axis: int | Sequence[int] | None = None,
        *,
        keepdims: bool = False,
        out: Out[T] = None,
    ) -> T:
        """
        Parameters
        ----------
        x
            f32, f16 or bf16; integers are refused. An axis may be a run-time extent.
        axis
            One axis, several, or None for all of them.
        keepdims
            Keeps those axes, with size 1.
        out
            Where to write the result, in any float type.

        Returns
        -------
        The type of `x`. Unlike NumPy's, the sum is kept in double precision and rounded once.
        """
        return call(_build, (x,), (*ops, axis, keepdims), out)

    return published(function, row.name, summary)


def _axes(axis: Any, rank: int) -> list[int]:
    if axis is None:
        return list(range(rank))
    axes = sorted(checks.axis("axis", each, rank) for each in checks.integers("axis", axis))
    if len(set(axes)) < len(axes):
        raise InvalidValue(f"axis is {axis}; it must name no axis twice")
    return axes


def _folded_last(x: Tensor, kept: list[int], axes: list[int]) -> Tensor:
    """A view with `axes` last, and merged into one if their strides allow."""
    moved = x.transpose([*kept, *axes]) if x.ndim else x
    outer, inner = moved.shape[: len(kept)], moved.shape[len(kept) :]
    if len(inner) == 1 or Extent in map(type, inner):
        return moved
    merged = (*outer, math.prod(inner))
    return moved if views.reshaped_strides(moved, merged) is None else moved.reshape(merged)


def _build(x: Tensor, op: Op, whole: Op | None, axis: Any, keepdims: Any, out: Any) -> Tensor:
    checks.operand("x", x, FLOATS)
    axes = _axes(axis, x.ndim)
    kept = [i for i in range(x.ndim) if i not in axes]
    shape = outer = tuple(x.shape[i] for i in kept)
    if checks.flag("keepdims", keepdims):
        shape = tuple(1 if i in axes else size for i, size in enumerate(x.shape))
    dtype = checks.out_type(out, x.dtype, FLOATS)
    if out is not None:
        checks.has_shape("out", out, shape)
    if whole and axis is None:
        return whole.node((x,), dtype, (), None if out is None else out.reshape(())).reshape(shape)
    source = _folded_last(x, kept, axes)
    folded = source.ndim - len(kept)
    result = (*outer, *[1] * folded)
    target = None if out is None else out.reshape(result)
    return op.node((source,), dtype, result, target, more_axes=folded - 1).reshape(shape)
