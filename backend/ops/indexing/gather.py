"""GATHER, which is NumPy's `take`."""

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
from backend.views import Shape

_MAX_CUT = 1 << 48


def gather(
    x: Any, index: Any, axis: int = 0, *, view: Any = None, tile: Any = None, out: Any = None
) -> Any:
    """`np.take(x, index, axis)`. `view` cuts the output, and `tile` cuts each view."""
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
