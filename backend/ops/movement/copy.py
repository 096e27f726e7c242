"""CPY, which casts, quantizes and lays out; DUP and CONT, which only lay out; and SET_ROWS."""

from typing import Any, overload

import numpy as np

from backend import arrays, dtypes
from backend.dtypes import BF16, F8, F16, FLOATS, INDICES, TypeLike
from backend.eager import call
from backend.errors import InvalidType, MissingArgument
from backend.ops import checks
from backend.ops.spec import Op
from backend.ops.values import float64, require_in_range, rounded, saturated, truncated, with_rank
from backend.quantized import Array, Data, Quantized
from backend.tensor import Tensor
from backend.typing import In, Out, T


def cast(x: In[T], dtype: TypeLike | None = None, *, out: Out[T] = None) -> T:
    """A contiguous copy of `x` as another type.

    Floats round to nearest, and f8_e4m3, which has no infinity, stops at 448. A float becomes an
    integer by truncation, held within the integer's range, with 0 for NaN; NumPy leaves those
    undefined. An integer wraps into a narrower one, as in NumPy.

    Parameters
    ----------
    x : array of any type
    dtype : name or NumPy type, optional
        By default that of `out`, or else of `x`. For a block type, see `quantize`.
    out : array, optional
        It may have any shape of as many elements.

    Returns
    -------
    An array, or a `Quantized` for a block type.
    """
    if type(x) is not np.ndarray:
        x = _rounded_once("x", x, out if dtype is None else dtype)
    return call(_build_cast, (x,), (dtype,), out)


@overload
def quantize(  # type: ignore[overload-overlap]  # only if a tensor is also a ForeignArray
    x: In[Array], type: TypeLike, *, out: Quantized | None = None
) -> Quantized: ...
@overload
def quantize(x: In[Tensor], type: TypeLike, *, out: Out[Tensor] = None) -> Tensor: ...
def quantize(x: In[Tensor], type: TypeLike, *, out: Out[Tensor] = None) -> Quantized | Tensor:
    """`x` as a `Quantized`.

    Parameters
    ----------
    x : float array
        Its last axis holds whole blocks.
    type : name of a block type
        SIM0 and CPU encode the types with blocks of 32, such as q8_0; CPU also q1_0, q2_0, tq1_0
        and tq2_0. The others are made by a search, and raise `Unsupported` unless a ggml device
        is among the backends.
    out : Quantized, optional
        Where to write.

    Returns
    -------
    A `Quantized` in the shape of `x`, or in a graph a tensor of that type.
    """
    return call(_build_quantize, (x,), (type,), out)


def cont(x: In[T], *, out: Out[T] = None) -> T:
    """A contiguous copy of `x`, of any type, as ggml's CONT. See `cast`, which gives the same."""
    return call(_build_cont, (x,), (), out)


def dup(x: In[T], *, out: Out[T] = None) -> T:
    """The same as `cont`, as ggml's DUP."""
    return call(_build_dup, (x,), (), out)


def set_rows(x: In[T], rows: In[T], index: In[T]) -> T:
    """Writes `rows` into `x`, converting them as `cast` does, and keeps the rest of `x`.

    Parameters
    ----------
    x : (B, H, R, C) float or block-type array
        Lower ranks work too, down to (R, C).
    rows : (B, H, N, C) float array
    index : (Bi, Hi, N) i32 or i64 array
        The row of `x` that each one goes to. Its outer axes repeat by modulo. If an index occurs
        twice, which row is kept is unspecified.

    Returns
    -------
    `x`.

    Raises
    ------
    InvalidIndex
        For an index that is too large or, unlike in NumPy, negative.
    """
    if x is None:
        raise MissingArgument("x is missing")
    if type(rows) is not np.ndarray:
        rows = _rounded_once("rows", rows, x)
    return call(_build_set_rows, (rows, index), (), x)


def _rounded_once(name: str, x: Any, target: Any) -> Any:
    """Python's floats reach a kernel as f32, so those bound for a narrower type are rounded first.

    `target` is a type, or an array or a tensor that has one.
    """
    if target is None or not arrays.is_untyped(x):
        return x
    if arrays.is_torch(target):
        target = arrays.readable("out", target)
    try:
        dtype = dtypes.dtype(
            target if isinstance(target, type) else getattr(target, "dtype", target)
        )
    except InvalidType:
        return x  # the op's own checks say what is wrong
    exact = arrays.raw(arrays.readable(name, x, exact=True))
    if dtype not in (F16, BF16, F8) or exact.dtype != np.float64:
        return x
    return rounded(exact, dtype).astype(np.float32)


def _build_cast(x: Tensor, dtype: Any, out: Any) -> Tensor:
    checks.operand("x", x)
    target = checks.out_type(out, x.dtype)
    if dtype is not None:
        target = dtypes.dtype(dtype)
    reshapes = out is not None and not (x.varies or out.varies) and out.size == x.size
    return CPY.node((x,), target, out.shape if reshapes else x.shape, out)


def _build_quantize(x: Tensor, type: Any, out: Any) -> Tensor:
    checks.operand("x", x, FLOATS)
    if not dtypes.dtype(type).is_block:
        raise InvalidType(f"type is {type}; it must be a block type, such as q8_0")
    return _build_cast(x, type, out)


def _build_cont(x: Tensor, out: Any) -> Tensor:
    checks.operand("x", x)
    return CONT.node((x,), x.dtype, x.shape, out)


def _build_dup(x: Tensor, out: Any) -> Tensor:
    checks.operand("x", x)
    return DUP.node((x,), x.dtype, x.shape, out)


def _build_set_rows(rows: Tensor, index: Tensor, x: Tensor) -> Tensor:
    checks.operand("x", x, (*FLOATS, F8), (2, 4), blocks=True)
    checks.operand("rows", rows, FLOATS, (x.ndim, x.ndim))
    checks.operand("index", index, INDICES, (1, x.ndim - 1))
    wanted = (*x.shape[:-2], index.shape[-1], x.shape[-1])
    checks.shape_rule("rows", rows, rows.shape == wanted, f"for x and index it must be {wanted}")
    checks.repeats_into("index", index, index.shape[:-1], x.shape[:-2])
    return SET_ROWS.node((rows, index), x.dtype, x.shape, x)


def _copy_reference(node: Tensor, x: Any) -> Array:
    source = node.sources[0]
    assert source is not None
    if not node.dtype.is_integer:
        values = saturated(float64(x), node.dtype)
    elif source.dtype.is_integer:
        values = x.copy()
    else:
        values = truncated(float64(x), node.dtype)
    return np.reshape(values, x.shape if node.shape == source.shape else node.shape)


def _written_rows(rows: Array, index: Array) -> tuple[Array, ...]:
    index = with_rank(index, rows.ndim - 1)
    *outer, position = np.indices(rows.shape[:-1], sparse=True)
    wrapped = [at % size for at, size in zip(outer, index.shape, strict=False)]
    return (*outer, index[(*wrapped, position)])


def _set_rows_reference(node: Tensor, rows: Array, index: Array, before: Data) -> Array:
    require_in_range("index", index, before.shape[-2])
    result = float64(before)
    result[_written_rows(rows, index)] = saturated(float64(rows), node.dtype)
    return result


CPY, CONT, DUP = (Op(name, ("x",), _copy_reference) for name in ("CPY", "CONT", "DUP"))
SET_ROWS = Op("SET_ROWS", ("rows", "index"), _set_rows_reference, writes=_written_rows)
