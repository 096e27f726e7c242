"""ARGMAX. The node reduces its last axis, as ggml's does; `argmax` brings any axis there."""

from typing import Any

import numpy as np

from backend.dtypes import F64, FLOATS, I8, I16, I32, I64, INDICES, U8, U16
from backend.eager import call
from backend.errors import InvalidValue
from backend.ops import checks
from backend.ops.spec import Op
from backend.ops.values import chunks, float64, with_rank
from backend.quantized import Array
from backend.tensor import Tensor
from backend.typing import In, Out, T

ARGMAX_TYPES = (F64, *FLOATS, I8, I16, I32, I64, U8, U16)


def argmax(x: In[T], axis: int | None = None, *, keepdims: bool = False, out: Out[T] = None) -> T:
    """The position of the maximum along an axis, as `np.argmax` and aclnnArgMax.

    On SIM0 and CPU the first maximum wins, and the first NaN wins over every number. Other
    backends may give any of the maxima, and any position in a row that holds NaN.

    Parameters
    ----------
    x
        Of rank 0 to 8, in f64, f32, f16, bf16, i8, i16, i32, i64, u8 or u16.
    axis
        The axis to search, which may be empty only if the result is too. None searches all the
        elements, counted in order.
    keepdims
        Whether the searched axes stay, with size 1.
    out
        Where to write the result. It is i64, unless `out` is i32.

    Returns
    -------
    The shape of `x` without the searched axes.
    """
    return call(_build, (x,), (axis, keepdims), out)


def _build(x: Tensor, axis: Any, keepdims: Any, out: Tensor | None) -> Tensor:
    checks.operand("x", x, ARGMAX_TYPES)
    if axis is None:
        reduced, rows = range(x.ndim), x if x.ndim == 1 else x.reshape(-1)
    else:
        rows = with_rank(x, 1)
        axis = checks.axis("axis", axis, rows.ndim)
        reduced = range(axis, axis + 1)
        rows = rows.transpose([*range(axis), *range(axis + 1, rows.ndim), axis])
    *outer, length = rows.shape
    if not length and all(outer):
        raise InvalidValue(f"x has shape {x.shape}; the axis to search must not be empty")
    shape = tuple(outer)
    if checks.flag("keepdims", keepdims):
        shape = tuple(1 if i in reduced else size for i, size in enumerate(x.shape))
    if out is None:
        return ARGMAX.node((rows,), I64, tuple(outer), None).reshape(shape)
    checks.has_shape("out", out, shape, INDICES)
    if out.dtype is I32 and length > 1 << 31:
        raise InvalidValue(f"out has type i32; it must be i64 to hold a position below {length}")
    return ARGMAX.node((rows,), out.dtype, tuple(outer), out.reshape(outer)).reshape(shape)


def _reference(node: Tensor, x: Array) -> Array:
    result = np.zeros(x.shape[:-1], np.int64)
    if result.size and not x.shape[-1]:
        raise InvalidValue(f"x has shape {x.shape}; the axis to search must not be empty")
    if result.size:
        rows, positions = x.reshape(result.size, -1), result.reshape(-1)
        for part in chunks(*rows.shape):
            exact = rows[part] if rows.dtype.kind in "iu" else float64(rows[part])
            positions[part] = exact.argmax(axis=1)
    return result


ARGMAX = Op("ARGMAX", ("x",), _reference)
