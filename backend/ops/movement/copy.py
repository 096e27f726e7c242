"""CPY, which casts, quantizes and lays out, and SET_ROWS."""

from typing import Any

import numpy as np

from backend import dtypes
from backend.dtypes import FLOATS, INDICES, DType
from backend.eager import call
from backend.errors import InvalidType, MissingArgument
from backend.ops import checks
from backend.ops.spec import Op
from backend.ops.values import float64, require_in_range, with_rank
from backend.quantized import Array, Data
from backend.tensor import Tensor
from backend.views import Extent

_QUANTIZED_BLOCK = 32  # larger blocks are made by a search that belongs to llama-quantize


def cast(x: Any, dtype: Any = None, *, out: Any = None) -> Any:
    """A contiguous copy of `x` as `dtype`. `out` may have any shape of as many elements."""
    return call(_build_cast, (x,), (dtype,), out)


def quantize(x: Any, type: Any, *, out: Any = None) -> Any:
    """`x` as a `Quantized` of a 32-element block type, such as q8_0."""
    return call(_build_quantize, (x,), (type,), out)


def set_rows(x: Any, rows: Any, index: Any) -> Any:
    """Writes `rows (B, H, N, C)` into `x (B, H, R, C)` at `index (Bi, Hi, N)`, and returns `x`."""
    if x is None:
        raise MissingArgument("x is missing")
    return call(_build_set_rows, (rows, index), (), x)


def _require_quantizable(name: str, dtype: DType) -> None:
    if dtype.block != _QUANTIZED_BLOCK:
        targets = [kind.name for kind in dtypes.block_types() if kind.block == _QUANTIZED_BLOCK]
        raise InvalidType(f"{name} is {dtype}; only {', '.join(targets)} can be quantized to")


def _build_cast(x: Tensor, dtype: Any, out: Any) -> Tensor:
    checks.operand("x", x)
    target = checks.out_type(out, x.dtype)
    if dtype is not None:
        target = dtypes.dtype(dtype)
    if target.is_block and target is not x.dtype:
        _require_quantizable("dtype", target)
    varies = out is not None and Extent in map(type, x.shape + out.shape)
    reshapes = out is not None and out.size == x.size and not varies
    return CPY.node((x,), target, out.shape if reshapes else x.shape, out)


def _build_quantize(x: Tensor, type: Any, out: Any) -> Tensor:
    checks.operand("x", x, FLOATS)
    _require_quantizable("type", dtypes.dtype(type))
    return _build_cast(x, type, out)


def _build_set_rows(rows: Tensor, index: Tensor, x: Tensor) -> Tensor:
    checks.operand("x", x, FLOATS, (2, 4), blocks=True)
    if x.dtype.is_block:
        _require_quantizable("the type of x", x.dtype)
    checks.operand("rows", rows, FLOATS, (x.ndim, x.ndim))
    checks.operand("index", index, INDICES, (1, x.ndim - 1))
    wanted = (*x.shape[:-2], index.shape[-1], x.shape[-1])
    checks.shape_rule("rows", rows, rows.shape == wanted, f"for x and index it must be {wanted}")
    checks.repeats_into("index", index, index.shape[:-1], x.shape[:-2])
    return SET_ROWS.node((rows, index), x.dtype, x.shape, x)


def _copy_reference(node: Tensor, x: Any) -> Array:
    source = node.sources[0]
    assert source is not None
    values = x.copy() if source.dtype.is_integer and node.dtype.is_integer else float64(x)
    if node.dtype.is_integer and not source.dtype.is_integer:
        values = np.trunc(values).astype(np.int64)
    return np.reshape(values, x.shape if node.shape == source.shape else node.shape)


def _written_rows(rows: Array, index: Array) -> tuple[Array, ...]:
    index = with_rank(index, rows.ndim - 1)
    *outer, position = np.indices(rows.shape[:-1], sparse=True)
    wrapped = [at % size for at, size in zip(outer, index.shape, strict=False)]
    return (*outer, index[(*wrapped, position)])


def _set_rows_reference(node: Tensor, rows: Array, index: Array, before: Data) -> Array:
    require_in_range("index", index, before.shape[-2])
    result = float64(before)
    result[_written_rows(rows, index)] = float64(rows)
    return result


CPY = Op("CPY", ("x",), _copy_reference)
SET_ROWS = Op("SET_ROWS", ("rows", "index"), _set_rows_reference, writes=_written_rows)
