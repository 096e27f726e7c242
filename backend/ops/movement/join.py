"""CONCAT, REPEAT, FILL and ARANGE: results made of whole arrays, or of a number or two."""

import math
from collections.abc import Sequence
from itertools import batched
from typing import Any, overload

import numpy as np

from backend import dtypes, leaves
from backend.dtypes import F32, F64, FLOATS, I64, INDICES, TypeLike
from backend.eager import call
from backend.errors import InvalidType, InvalidValue, MissingArgument
from backend.ops import checks
from backend.ops.movement import rules
from backend.ops.spec import Op
from backend.ops.values import with_rank
from backend.quantized import Array
from backend.tensor import MAX_RANK, Tensor
from backend.typing import In, Out, T

_PARTS = tuple("abcdefgh")  # the sources of one CONCAT node
_MAX_COUNTED = 1 << 50


@overload
def concat(  # type: ignore[overload-overlap]  # only if a tensor is also a ForeignArray
    arrays: Sequence[In[Array]], axis: int = 0, *, out: Out[Array] = None
) -> Array: ...
@overload
def concat(arrays: Sequence[In[Tensor]], axis: int = 0, *, out: Out[Tensor] = None) -> Tensor: ...
def concat(
    arrays: Sequence[In[Tensor]], axis: int = 0, *, out: Out[Tensor] = None
) -> Array | Tensor:
    """Joins arrays along an axis, as `np.concatenate`.

    Parameters
    ----------
    arrays
        One or more of one type, which may be a block type. NumPy would promote mixed types; here
        they are refused. Their shapes differ only along `axis`.
    axis
        Its sizes must be fixed. The other axes may be run-time extents.
    out
        Where to write the result.

    Returns
    -------
    Their type, with the sum of their sizes along `axis`.
    """
    if not isinstance(arrays, (list, Sequence, np.ndarray)) or not np.iterable(arrays):
        raise InvalidType(f"arrays is a {type(arrays).__name__}; it must be a list of arrays")
    parts: tuple[Any, ...] = tuple(arrays)
    if len(parts) > len(_PARTS):
        parts = _joined_in_groups(parts, axis, out)
    return call(_build_concat, parts, (axis,), out)


def _joined_in_groups(parts: Sequence[Any], axis: int, out: Any) -> tuple[Any, ...]:
    """The same elements, in no more parts than one node takes."""
    if any(isinstance(x, Tensor) for x in (*parts, out)):
        parts = [
            x if x is None or isinstance(x, Tensor) else leaves.constant(x, "arrays") for x in parts
        ]
    while len(parts) > len(_PARTS):
        parts = [concat(group, axis) for group in batched(parts, len(_PARTS), strict=False)]
    return tuple(parts)


def tile(x: In[T], reps: int | Sequence[int], *, out: Out[T] = None) -> T:
    """Lays copies of `x` side by side, as `np.tile`. This is ggml's REPEAT.

    Parameters
    ----------
    x
        Of any plain type.
    reps
        The number of copies along each of the last axes. If there are more of them than axes, `x`
        gains leading ones. An axis that is a run-time extent can only have 1.
    out
        Where to write the result.

    Returns
    -------
    The type of `x`, with each size multiplied by its number of copies.
    """
    return call(_build_tile, (x,), (reps,), out)


def full_like(x: In[T], fill_value: float, *, out: Out[T] = None) -> T:
    """An array of the shape and type of `x`, with one value everywhere. This is ggml's FILL.

    Parameters
    ----------
    x
        Of any plain type. Its values are not read.
    fill_value
        A float type rounds it, and takes infinities and NaN. What the type cannot hold is
        refused, where NumPy would truncate or overflow.
    out
        Where to write the result. It may be `x`.

    Returns
    -------
    The type and shape of `x`.
    """
    return call(_build_fill, (x,), (fill_value,), out)


def arange(
    start: float,
    stop: float | None = None,
    step: float = 1,
    dtype: TypeLike | None = None,
    *,
    out: Out[T] = None,
) -> T:
    """The numbers `start + i * step` that come before `stop`, as `np.arange`.

    Parameters
    ----------
    start, stop, step
        Fixed numbers. With only one given, it is `stop`, and `start` is 0. `step` is not 0.
    dtype
        A float type, i32 or i64. The default is that of `out`, or else i64 if all three numbers
        are integers, and otherwise f32 (NumPy's is f64). An integer type needs integers.
    out
        Where to write the result. With a graph tensor here, the call adds a node to its graph.

    Returns
    -------
    One axis, of `ceil((stop - start) / step)` numbers, or none if that is negative.
    """
    return call(_build_arange, (), (start, stop, step, dtype), out)


def _build_concat(*arguments: Any) -> Tensor:
    *parts, axis, out = arguments
    if not parts or any(x is None for x in parts):
        raise MissingArgument("arrays must hold one array or more, and no None")
    a, sources = parts[0], (*parts, *[None] * (len(_PARTS) - len(parts)))
    checks.operand("an entry of arrays", a, ranks=(1, MAX_RANK))
    axis = checks.axis("axis", axis, a.ndim)
    outer, inner, total = a.shape[:axis], a.shape[axis + 1 :], 0
    for x in parts:
        checks.operand("an entry of arrays", x, (a.dtype,), (a.ndim, a.ndim))
        fits = (x.shape[:axis], x.shape[axis + 1 :]) == (outer, inner)
        checks.shape_rule(
            "an entry of arrays", x, fits, f"but for axis {axis} it must be {a.shape}"
        )
        total += checks.fixed("an entry of arrays", x, axis)[0]
    return CONCAT.node(sources, a.dtype, (*outer, total, *inner), out, dim=len(inner))


def _build_tile(x: Tensor, reps: Any, out: Any) -> Tensor:
    reps = checks.counts("reps", reps)
    rules.plain("x", x)
    x = with_rank(x, len(reps))
    shape = list(x.shape)
    for axis, times in enumerate(reps, x.ndim - len(reps)):
        if times != 1:
            shape[axis] = checks.fixed("x", x, axis)[0] * times
    return REPEAT.node((x,), x.dtype, tuple(shape), out)


def _build_fill(x: Tensor, fill_value: Any, out: Any) -> Tensor:
    rules.plain("x", x)
    value = rules.element("fill_value", fill_value, x.dtype)
    return FILL.node((x,), x.dtype, x.shape, out, value=value)


def _build_arange(start: Any, stop: Any, step: Any, dtype: Any, out: Any) -> Tensor:
    if stop is None:
        start, stop = 0, start
    numbers = {"start": start, "stop": stop, "step": step}
    whole = all(isinstance(n, int | np.integer) for n in numbers.values())
    start, stop, step = (rules.element(name, n, F64) for name, n in numbers.items())
    given = f"start, stop and step are {start}, {stop} and {step}"
    if not step or not all(map(math.isfinite, (start, step, (stop - start) / step))):
        raise InvalidValue(f"{given}; they must be finite, and step must not be 0")
    kind = checks.out_type(out, I64 if whole else F32) if dtype is None else dtypes.dtype(dtype)
    if kind not in (F64, *FLOATS, *INDICES):
        raise InvalidType(f"dtype is {kind}; it must be a float type, i32 or i64")
    count = max(math.ceil((stop - start) / step), 0)
    if kind.is_integer:
        limit = min(1 << 8 * kind.size - 1, _MAX_COUNTED)
        ends = (start, start + step * max(count - 1, 0))
        if start % 1 or step % 1 or not all(-limit <= end < limit for end in ends):
            raise InvalidValue(f"{given}; for {kind} they must give integers within {limit}")
    return ARANGE.node((), kind, (count,), out, start=start, step=step)


def _tiled(node: Tensor, x: Array) -> Array:
    sizes = zip(node.shape, x.shape, strict=True)
    return np.tile(x, [whole // max(part, 1) for whole, part in sizes])


def _counted(node: Tensor) -> Array:
    values: Array = node.params["start"] + np.arange(node.shape[0]) * node.params["step"]
    return values.astype(np.int64) if node.dtype.is_integer else values


CONCAT = rules.moving("CONCAT", _PARTS, lambda n, *xs: np.concatenate(xs, -1 - n.params["dim"]))
REPEAT = rules.moving("REPEAT", ("x",), _tiled)
FILL = Op(
    "FILL",
    ("x",),
    lambda n, x: np.full(x.shape, n.params["value"], float if n.dtype.is_float else x.dtype),
    in_place=("x",),
)
ARANGE = Op("ARANGE", (), _counted)
