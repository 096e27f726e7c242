"""GATHER, which is NumPy's `take`, and GET_ROWS, which is ggml's batched form."""

from typing import Any

import numpy as np

from backend.dtypes import F32, FLOATS, I32, INDICES
from backend.eager import call
from backend.errors import InvalidIndex, InvalidType, InvalidValue
from backend.ops import checks
from backend.ops.spec import Op
from backend.ops.values import float64, require_in_range
from backend.quantized import Array, Data, Quantized
from backend.tensor import MAX_RANK, Tensor
from backend.views import Shape

_MAX_CUT = 1 << 48


def gather(
    x: Any, index: Any, axis: int = 0, *, view: Any = None, tile: Any = None, out: Any = None
) -> Any:
    """`np.take(x, index, axis)`. `view` cuts the output, and `tile` cuts each view."""
    return call(_build_gather, (x, index), (axis, view, tile), out)


def get_rows(x: Any, index: Any, *, out: Any = None) -> Any:
    """Rows `index (B, H, N)` of `x (B, H, R, C)`, as `(B, H, N, C)` in f32; i32 stays i32."""
    return call(_build_get_rows, (x, index), (), out)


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


def _build_get_rows(x: Tensor, index: Tensor, out: Any) -> Tensor:
    checks.operand("x", x, (*FLOATS, I32), (2, 4), blocks=True)
    checks.operand("index", index, INDICES, (1, 3))
    outer = checks.broadcast(index.shape[:-1], x.shape[:-2])
    fits = all(n in (1, whole) for n, whole in zip(x.shape[-3::-1], outer[::-1], strict=False))
    checks.shape_rule("index", index, fits, f"its outer axes must be x's, {x.shape[:-2]}")
    x, index = x.broadcast_to(outer + x.shape[-2:]), index.broadcast_to(outer + index.shape[-1:])
    dtype = I32 if x.dtype is I32 else F32
    return GET_ROWS.node((x, index), dtype, (*index.shape, x.shape[-1]), out)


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


def _get_rows_reference(node: Tensor, x: Data, index: Array) -> Array:
    require_in_range("index", index, x.shape[-2])
    chosen = (*np.indices(index.shape, sparse=True)[:-1], index)
    if isinstance(x, Quantized):
        return float64(Quantized(x.raw[chosen], x.dtype))
    return x[chosen] if node.dtype is I32 else float64(x[chosen])


GATHER = Op("GATHER", ("x", "index"), _gather_reference)
GET_ROWS = Op("GET_ROWS", ("x", "index"), _get_rows_reference)
