"""Ops on a region of an array: a window (SET, ACC), a triangle (TRI, DIAG), or a grid of squares
(WIN_PART, WIN_UNPART)."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from backend import arrays, views
from backend.dtypes import FLOATS, U8
from backend.eager import call
from backend.errors import InvalidIndex, InvalidValue
from backend.ops import checks
from backend.ops.movement import rules
from backend.ops.movement.copy import cast
from backend.ops.spec import Op
from backend.ops.values import with_rank
from backend.quantized import Array
from backend.tensor import MAX_RANK, Tensor
from backend.typing import In, Out, T
from backend.views import Shape


def set_window(
    x: In[T],
    values: In[T],
    start: int | Sequence[int] = 0,
    *,
    strides: Sequence[int] | None = None,
    out: Out[T] = None,
) -> T:
    """A copy of `x` with `values` in place of a window of it. This is ggml's SET.

    Parameters
    ----------
    x
        Of any plain type, with fixed sizes.
    values
        Of the same type. The window has its shape, and must lie within `x`.
    start
        Where the window begins: a position on each axis, or one number that counts through the
        elements of `x` in order.
    strides
        For each axis of `values`, how many elements of `x`, counted in order, a step passes. No
        element may be reached twice. By default the window runs along the last axes of `x`.
    out
        Where to write the result. If it is `x`, only the window is written.

    Returns
    -------
    The type and shape of `x`.
    """
    return call(_build_overlay, (x, values), (SET, start, strides), out)


def add_window(
    x: In[T],
    values: In[T],
    start: int | Sequence[int] = 0,
    *,
    strides: Sequence[int] | None = None,
    out: Out[T] = None,
) -> T:
    """A copy of `x` with `values` added to a window of it. This is ggml's ACC.

    The arguments are those of `set_window`, in f32, f16 or bf16.
    """
    return call(_build_overlay, (x, values), (ACC, start, strides), out)


def tril(x: In[T], k: int = 0, *, out: Out[T] = None) -> T:
    """Each matrix of `x` with zeros above a diagonal, as `np.tril`.

    Parameters
    ----------
    x
        Of any plain type, and of rank 2 or more.
    k
        The last diagonal that is kept: 0 is the main one, and 1 the one above it.
    out
        Where to write the result.

    Returns
    -------
    The type and shape of `x`.
    """
    return call(_build_tri, (x,), (False, k), out)


def triu(x: In[T], k: int = 0, *, out: Out[T] = None) -> T:
    """Each matrix of `x` with zeros below diagonal `k`, as `np.triu`. See `tril`."""
    return call(_build_tri, (x,), (True, k), out)


def diag_embed(x: In[T], *, out: Out[T] = None) -> T:
    """A diagonal matrix for each row of `x`, as `torch.diag_embed`. This is ggml's DIAG.

    Parameters
    ----------
    x
        `(..., N)`, of any plain type and at most seven axes.
    out
        Where to write the result.

    Returns
    -------
    `(..., N, N)`, of the type of `x`.
    """
    return call(_build_diag, (x,), (), out)


def win_part(x: In[T], size: int, *, out: Out[T] = None) -> T:
    """Cuts an image into squares, for windowed attention.

    Parameters
    ----------
    x
        `(H, W, C)`, of any plain type. Only `C` may be a run-time extent.
    size
        The side of a square, at least 1.
    out
        Where to write the result.

    Returns
    -------
    `(N, size, size, C)`. The squares come row by row, with zeros where they reach past the image.
    """
    return call(_build_win_part, (x,), (size,), out)


def win_unpart(x: In[T], height: int, width: int, *, out: Out[T] = None) -> T:
    """Undoes `win_part`.

    Parameters
    ----------
    x
        `(N, size, size, C)`, of any plain type. `N` must be the number of squares that cover the
        image.
    height, width
        Of the image.
    out
        Where to write the result.

    Returns
    -------
    `(height, width, C)`.
    """
    return call(_build_win_unpart, (x,), (height, width), out)


def _build_overlay(x: Tensor, values: Tensor, op: Op, start: Any, strides: Any, out: Any) -> Tensor:
    start = checks.counts("start", start) if np.iterable(start) else checks.count("start", start)
    strides = None if strides is None else checks.counts("strides", strides)
    rules.plain("x", x, 1)
    if op is ACC:
        checks.operand("x", x, FLOATS)
    checks.operand("values", values, (x.dtype,), (0, x.ndim if strides is None else MAX_RANK))
    sizes = checks.fixed("x", x, *range(x.ndim))
    own = views.contiguous_strides(sizes, U8)
    if isinstance(start, int):
        outer = zip(own[1:], own, strict=False)
        offset, corner = start, (start // own[0], *(start % whole // part for part, whole in outer))
    elif len(start) == x.ndim:
        offset, corner = sum(at * step for at, step in zip(start, own, strict=True)), start
    else:
        raise InvalidValue(f"start is {start}; it must be one number, or {x.ndim} of them")

    window = tuple(map(int, with_rank(values, x.ndim if strides is None else 0).shape))
    if strides is None:
        strides = own[x.ndim - values.ndim :]
        inside = all(at + n <= size for at, n, size in zip(corner, window, sizes, strict=True))
    elif len(strides) == values.ndim:
        reached = arrays.Layout(U8, window, strides)
        if views.repeats_elements(reached):
            raise InvalidValue(f"strides is {strides}; the window's elements must not overlap")
        inside = offset + views.span(reached)[1] <= math.prod(sizes)
    else:
        raise InvalidValue(f"strides is {strides}; it must have {values.ndim} entries")
    if not inside:
        raise InvalidIndex(f"a window of {values.shape} from {start} does not fit in {x.shape}")
    if out is not None:
        checks.has_shape("out", out, x.shape, (x.dtype,))
    direct = out is None or out.is_contiguous
    params: dict[str, Any] = {"offset": offset, "strides": strides[::-1]}
    result = op.node((x, values), x.dtype, x.shape, out if direct else None, **params)
    return result if direct else cast(result, out=out)


def _build_tri(x: Tensor, upper: bool, k: Any, out: Any) -> Tensor:
    rules.plain("x", x, 2)
    k = min(max(checks.integer("k", k), -int(x.shape[-2])), int(x.shape[-1]))
    return TRI.node((x,), x.dtype, x.shape, out, upper=upper, k=k)


def _build_diag(x: Tensor, out: Any) -> Tensor:
    rules.plain("x", x, 1, MAX_RANK - 1)
    return DIAG.node((x[..., None, :],), x.dtype, (*x.shape, x.shape[-1]), out)


def _squares(height: int, width: int, size: int) -> tuple[int, int]:
    return -(-height // size), -(-width // size)


def _build_win_part(x: Tensor, size: Any, out: Any) -> Tensor:
    size = checks.count("size", size, 1)
    rules.plain("x", x, 3, 3)
    height, width = checks.fixed("x", x, 0, 1)
    count = math.prod(_squares(height, width, size))
    return WIN_PART.node((x,), x.dtype, (count, size, size, x.shape[2]), out)


def _build_win_unpart(x: Tensor, height: Any, width: Any, out: Any) -> Tensor:
    height, width = checks.count("height", height), checks.count("width", width)
    rules.plain("x", x, 4, 4)
    count, size, other = checks.fixed("x", x, 0, 1, 2)
    fits = size == other > 0 and count == math.prod(_squares(height, width, size))
    checks.shape_rule("x", x, fits, f"it must hold the squares that cover {height} by {width}")
    return WIN_UNPART.node((x,), x.dtype, (height, width, x.shape[3]), out)


def _overlaid(node: Tensor, x: Array, values: Array) -> Array:
    strides: Shape = node.params["strides"][::-1]
    indices: Sequence[Array] = np.indices(values.shape, sparse=True)
    steps = zip(indices, strides, strict=True)
    places = sum((index * stride for index, stride in steps), node.params["offset"])
    result = x.flatten()
    result[places] = result[places] + values if node.op == "ACC" else values
    return result.reshape(x.shape)


def _parted(node: Tensor, x: Array) -> Array:
    (height, width, channels), size = x.shape, node.shape[1]
    down, across = _squares(height, width, size)
    padded = np.pad(x, [(0, -height % size), (0, -width % size), (0, 0)])
    grid = padded.reshape(down, size, across, size, channels).swapaxes(1, 2)
    return grid.reshape(down * across, size, size, channels)


def _unparted(node: Tensor, x: Array) -> Array:
    (height, width, _), size = node.shape, x.shape[1]
    row, column = np.indices((height, width), sparse=True)
    image: Array = x[row // size * -(-width // size) + column // size, row % size, column % size]
    return image


SET = rules.moving("SET", ("x", "values"), _overlaid, in_place=("x",))
ACC = rules.moving("ACC", ("x", "values"), _overlaid, in_place=("x",))
TRI = rules.moving(
    "TRI", ("x",), lambda n, x: (np.triu if n.params["upper"] else np.tril)(x, n.params["k"])
)
DIAG = rules.moving(
    "DIAG", ("x",), lambda n, x: np.where(np.eye(x.shape[-1], dtype=bool), x, x.dtype.type(0))
)
WIN_PART = rules.moving("WIN_PART", ("x",), _parted)
WIN_UNPART = rules.moving("WIN_UNPART", ("x",), _unparted)
