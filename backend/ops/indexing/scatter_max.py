"""SCATTER_MAX: the maximum of the rows that share an index, and which row gave it."""

import math
from typing import Any

import numpy as np

from backend import arrays
from backend.dtypes import FLOATS, INDICES
from backend.eager import call
from backend.errors import InvalidIndex, InvalidValue, MissingArgument
from backend.ops import checks
from backend.ops.spec import Op
from backend.ops.values import float64, require_in_range
from backend.quantized import Array
from backend.tensor import MAX_RANK, Tensor
from backend.typing import In, Out, T

MAX_ROWS = (1 << 31) - 1


def scatter_max(
    src: In[T],
    index: In[T],
    *,
    dim_size: int | None = None,
    initial: In[T] | None = None,
    out: tuple[Out[T], Out[T]] | None = None,
) -> tuple[T, T]:
    """The maximum of the rows of `src` that go to each slot, and which row gave it.

    On SIM0 and CPU the first row wins a tie, NaN wins at its first row, and a maximum of -inf
    stays -inf. Under a device profile, that chip's tile plan cuts the work; the result is the same.

    Parameters
    ----------
    src
        `(N, ...)`, in f32, f16 or bf16.
    index
        `(N,)`, in i32 or i64: the slot of each row. One that is negative or too large is an error.
    dim_size
        The number of slots. It defaults to the length of `initial`, or else, outside a graph, to
        `max(index) + 1`.
    initial
        `(dim_size, ...)`. It competes in the maximum, and loses a tie.
    out
        Where to write the two results.

    Returns
    -------
    values, argmax
        Both `(dim_size, ...)`, in the types of `src` and `index`. Where no row wins, `argmax` is
        `N`, and the value is that of `initial`, or else 0.

    Examples
    --------
    >>> scatter_max([1.0, 3.0, 2.0, 4.0, 5.0, 6.0], [0, 1, 0, 1, 1, 3])[1].tolist()
    [2, 4, 6, 5]
    """
    if dim_size is None and initial is None and index is not None and not isinstance(index, Tensor):
        slots = arrays.raw(arrays.readable("index", index))
        # A negative or mistyped index is left for the checks that can name it.
        dim_size = max(int(slots.max()) + 1, 1) if slots.size and slots.dtype.kind == "i" else 0
    return call(_build, (src, index, initial), (dim_size,), out)


def _build(
    src: Tensor, index: Tensor, initial: Tensor | None, dim_size: Any, out: Any
) -> tuple[Tensor, ...]:
    checks.operand("src", src, FLOATS, (1, MAX_RANK))
    checks.operand("index", index, INDICES, (1, 1))
    rows = src.shape[0]
    checks.shape_rule("src", src, rows <= MAX_ROWS, "it must have fewer than 2^31 rows")
    checks.shape_rule("index", index, index.shape == (rows,), f"for src it must be ({rows},)")
    if initial is not None:
        checks.operand("initial", initial, (src.dtype,), (src.ndim, src.ndim))
        dim_size = initial.shape[0] if dim_size is None else dim_size
    if dim_size is None:
        raise MissingArgument("dim_size is missing; a graph cannot take it from index")
    shape = (checks.size("dim_size", dim_size), *src.shape[1:])
    if shape[0] < 0:
        raise InvalidValue(f"dim_size is {dim_size}; it must be at least 0")
    if rows and not shape[0]:
        raise InvalidIndex("dim_size is 0; every entry of index must be below it")
    if initial is not None:
        checks.has_shape("initial", initial, shape)
    return SCATTER_MAX.nodes((src, index, initial), [(src.dtype, shape), (index.dtype, shape)], out)


def _reference(node: Tensor, src: Array, index: Array, initial: Array | None) -> tuple[Array, ...]:
    slots, rows, tail = int(node.shape[0]), len(src), math.prod(src.shape[1:])
    require_in_range("index", index, slots)
    shape = (slots, *src.shape[1:])
    candidates = float64(src).reshape(-1)
    places = (index[:, None].astype(np.int64) * tail + np.arange(tail)).reshape(-1)

    values = np.zeros(slots * tail) if initial is None else float64(initial).reshape(-1)
    if initial is None:
        values[places] = -np.inf
    np.maximum.at(values, places, candidates)
    winners = np.flatnonzero((candidates == values[places]) | np.isnan(candidates))
    argmax = np.full(slots * tail, rows)
    np.minimum.at(argmax, places[winners], winners // tail)
    # Zeros of either sign tie, and the winning row's is the one to keep.
    won = np.flatnonzero(argmax < rows)
    values[won] = candidates[argmax[won] * tail + won % tail]
    return values.reshape(shape), argmax.reshape(shape)


SCATTER_MAX = Op("SCATTER_MAX", ("src", "index", "initial"), _reference)
