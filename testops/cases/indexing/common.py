"""What the indexing ops' cases share: layouts of any rank, and values that are hard to compare."""

import math
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

import backend
from testops.data.inputs import cast, draw, extent, is_float, moving_column
from testops.spec.layout import Operand, packed
from testops.spec.params import Choice
from testops.spec.record import require
from testops.spec.values import PATTERNS, Array

EACH_SIZE = ["i8", "f16", "f32", "i64"]
INDEX_TYPES = ["i32", "i64"]
VIEWS = ["window", "spaced", "transposed"]
LAYOUTS = ["dense", *VIEWS]
HARD_PATTERNS = ["ties", "nan", "negative", "masked", "peak", "close", "special"]
ORDER_PATTERNS = tuple(dict.fromkeys([*PATTERNS, *HARD_PATTERNS]))


def layout_param(name: str) -> Choice:
    return Choice(name, "dense", True, tuple(VIEWS))


def laid_out(type: str, shape: Sequence[int], layout: str) -> Operand:
    """Dense, a window that starts in a parent's second row, every other element, or F order."""
    if layout == "transposed":
        return packed(type, shape[::-1]).transpose(range(len(shape))[::-1])
    dense = packed(type, shape)
    if layout == "spaced":
        return dense._replace(strides=tuple(2 * stride for stride in dense.strides))
    if layout == "window":
        parent = packed(type, [*shape[:-2], *(size + 1 for size in shape[-2:])])
        return parent._replace(shape=dense.shape, offset=sum(parent.strides[-2:]))
    return dense


def require_index_type(name: str, type: str) -> None:
    require(type in INDEX_TYPES, f"{name} is i32 or i64")


def require_axis(axis: int, rank: int) -> None:
    require(-rank <= axis < rank, f"axis={axis} is out of range for rank {rank}")


def random_shape(rng: np.random.Generator, rank: int, elements: int) -> tuple[int, ...]:
    """Of at most this many elements, with the long axes anywhere."""
    sizes: list[int] = []
    for _ in range(rank):
        sizes.append(extent(rng, elements // math.prod(sizes)))
    return tuple(rng.permutation(sizes).tolist())


def indices(
    rng: np.random.Generator, type: str, shape: Sequence[int], low: int, high: int
) -> Array:
    """From `low` to below `high`, with both ends among them."""
    drawn = np.asarray(rng.integers(low, max(high, low + 1), shape), backend.dtype(type).numpy)
    if drawn.size:
        drawn.flat[-1], drawn.flat[0] = low, high - 1
    return drawn


def contenders(
    rng: np.random.Generator, type: str, rows: int, length: int, pattern: str, value: float
) -> Array:
    """A matrix in which the elements of each row compete for the maximum."""
    shape = (rows, length)
    if pattern in ("close", "special"):
        ladder = _neighbours(type) if pattern == "close" else _landmarks(type)
        # Each row stops at its own rung, so that every rung gets to be a maximum.
        rungs = rng.integers(len(ladder), size=(rows, 1)) + 1
        chosen: Array = ladder[rng.integers(rungs, size=shape)]
        return chosen
    values = draw(rng, packed(type, shape), pattern, value)
    assert isinstance(values, np.ndarray)
    if not values.size:
        return values
    lowest = _landmarks(type)[0]
    if pattern == "negative":
        below = -np.abs(values) - 0.125 if is_float(type) else values | lowest
        return np.asarray(below, values.dtype)
    if pattern == "masked":  # every other row has one element left
        kept = moving_column(values, first=1, step=2)
        survivors = values[kept]
        values[:] = lowest
        values[kept] = survivors
    if pattern == "peak":  # row i has its maximum at i from the end, and again at the end
        places = np.arange(rows), (-1 - np.arange(rows)) % length
        values = values if is_float(type) else values >> 1
        values[places] = values[1::2, -1] = limits(type)[1]
    return values


def limits(type: str) -> Array:
    numpy = backend.dtype(type).numpy
    if type == "bool":
        return np.array([False, True])
    about: Any = ml_dtypes.finfo if is_float(type) else np.iinfo
    info = about(numpy)
    return np.array([info.min, info.max], numpy)


def _landmarks(type: str) -> Array:
    """In rising order, with NaN of either sign on top."""
    numpy = backend.dtype(type).numpy
    low, high = limits(type).tolist()
    if not is_float(type):
        steps = {low, low + 1, max(low, -1), 0, 1, high // 2, high // 2 + 1, high - 1, high}
        return np.array(sorted(steps), numpy)
    tiny = np.ones(1, f"u{numpy.itemsize}").view(numpy).item()
    rungs = [-np.inf, low, -1, -tiny, -0.0, 0, tiny, 1, high, np.inf, -np.nan, np.nan]
    return np.array(rungs).astype(numpy)


def _neighbours(type: str) -> Array:
    """Numbers one bit apart, which tie in any narrower type."""
    top = cast(np.ones(1), type) if is_float(type) else limits(type)[1:]
    codes = top.view(f"u{top.itemsize}")
    ladder: Array = (codes - np.arange(8, dtype=codes.dtype)[::-1]).view(top.dtype)
    return ladder
