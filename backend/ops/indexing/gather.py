"""GATHER, which is NumPy's `take`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from backend.dtypes import INDICES
from backend.eager import call
from backend.errors import InvalidIndex, InvalidType, InvalidValue
from backend.ops import checks
from backend.ops.spec import Op
from backend.ops.values import float64
from backend.quantized import Array
from backend.tensor import MAX_RANK, Tensor
from backend.typing import In, Out, T
from backend.views import Shape

_MAX_CUT = 1 << 48


def gather(
    x: In[T],
    index: In[T],
    axis: int = 0,
    *,
    view: Sequence[int] | None = None,
    tile: Sequence[int] | None = None,
    out: Out[T] = None,
) -> T:
    """The slices of `x` at some positions of an axis, as `np.take` (not as `torch.gather`).

    Parameters
    ----------
    x
        Of any plain type. For a block type, see `get_rows`.
    index
        i32 or i64, of any shape, which takes the place of `axis` in the result. A negative index
        counts from the end, and one out of range is an error.
    axis
        The axis that `index` counts along.
    view, tile
        How to cut the work, as an NPU would: views cut the result, and tiles cut each view. Each
        has a size for every axis of the result, and need not divide it. The values do not change.
    out
        Where to write the result.

    Returns
    -------
    The type of `x`, and its shape with that of `index` in the place of `axis`.
    """
    return call(_build_gather, (x, index), (axis, view, tile), out)


def _cut(name: str, given: Any, shape: Shape) -> Shape | None:
    if given is None:
        return None
    sizes = checks.integers(name, given)
    if len(sizes) != len(shape):
        raise InvalidValue(f"{name} is {sizes}; it must have the rank of the output, {shape}")
    if not all(0 < size <= _MAX_CUT for size in sizes):
        raise InvalidValue(f"{name} is {sizes}; its sizes must be positive and at most 2^48")
    return sizes


def _build_gather(x: Tensor, index: Tensor, axis: Any, view: Any, tile: Any, out: Any) -> Tensor:
    checks.operand("x", x, ranks=(1, MAX_RANK))
    if x.dtype.is_block:
        raise InvalidType(f"x has type {x.dtype}; only get_rows takes a block type")
    checks.operand("index", index, INDICES, (0, MAX_RANK + 1 - x.ndim))
    axis = checks.axis("axis", axis, x.ndim)
    shape = (*x.shape[:axis], *index.shape, *x.shape[axis + 1 :])
    cuts = {"view": _cut("view", view, shape), "tile": _cut("tile", tile, shape)}
    return GATHER.node((x, index), x.dtype, shape, out, axis=axis, **cuts)


def _gather_reference(node: Tensor, x: Array, index: Array) -> Array:
    axis = node.params["axis"]
    size = x.shape[axis]
    outside = index[(index < -size) | (index >= size)]
    if outside.size:
        raise InvalidIndex(
            f"index holds {outside[0]}; it must be at least {-size} and below {size}"
        )
    taken = np.asarray(x[(slice(None),) * axis + (index,)])
    return float64(taken) if node.dtype.is_float else taken


GATHER = Op("GATHER", ("x", "index"), _gather_reference)
