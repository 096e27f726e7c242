"""The arithmetic of shapes and byte strides. For a block type the last stride is a block's."""

import math
import operator
from collections.abc import Sequence
from typing import Any, Protocol

from backend.dtypes import DType
from backend.errors import InvalidAxis, InvalidIndex, InvalidType, InvalidValue
from backend.extents import Extent, Size, holds_size

type Shape = tuple[int, ...]


class Strided(Protocol):
    @property
    def dtype(self) -> DType: ...
    @property
    def shape(self) -> Shape: ...
    @property
    def strides(self) -> Shape: ...


def integer(name: str, value: Any) -> int:
    """A fixed integer."""
    if type(value) is int:
        return value
    if holds_size(value):
        raise InvalidType(f"{name} is {value}; it must be fixed, and not depend on an extent")
    try:
        if not isinstance(value, bool):
            return operator.index(value)
    except TypeError:
        pass
    raise InvalidType(f"{name} is {value!r}; it must be an integer")


def size(name: str, value: Any) -> int:
    """The size of an axis: an integer or an `Extent`."""
    if isinstance(value, Size):
        return value.as_size()
    return value if type(value) is Extent else integer(name, value)


def _entries(values: Any) -> Any:
    return values if isinstance(values, Sequence) or getattr(values, "shape", None) else (values,)


def integers(name: str, values: Any) -> Shape:
    """A fixed integer, or a sequence of them, as a tuple."""
    return tuple(integer(f"an entry of {name}", item) for item in _entries(values))


def sizes(name: str, values: Any) -> Shape:
    """A shape, which may hold extents."""
    return tuple(size(f"an entry of {name}", item) for item in _entries(values))


def axis(name: str, value: Any, rank: int) -> int:
    """An axis, with a negative one wrapped."""
    position = integer(name, value)
    if not -rank <= position < rank:
        raise InvalidAxis(f"{name} is {position}; it is out of range for rank {rank}")
    return position % rank


def in_blocks(shape: Shape, dtype: DType) -> Shape:
    return shape if dtype.block == 1 else (*shape[:-1], shape[-1] // dtype.block)


def contiguous_strides(shape: Shape, dtype: DType) -> Shape:
    strides, step = [], dtype.size
    for size in reversed(in_blocks(shape, dtype)):
        strides.append(step)
        step *= size or 1
    return tuple(reversed(strides))


def same_strides(shape: Shape, first: Shape, second: Shape) -> bool:
    """Whether the strides agree wherever they matter."""
    return (
        first == second
        or 0 in shape
        or all(size < 2 or a == b for size, a, b in zip(shape, first, second, strict=True))
    )


def span(x: Strided) -> tuple[int, int]:
    """The byte range that `x` touches, counted from its first element."""
    low, high = 0, x.dtype.size
    for size, stride in zip(in_blocks(x.shape, x.dtype), x.strides, strict=True):
        if not size:
            return 0, 0
        if stride < 0:
            low += (size - 1) * stride
        else:
            high += (size - 1) * stride
    return low, high


def repeats_elements(x: Strided) -> bool:
    """Whether two positions may share their bytes."""
    reach = x.dtype.size
    sizes = in_blocks(x.shape, x.dtype)
    for stride, size in sorted(zip(map(abs, x.strides), sizes, strict=True)):
        if size > 1 and stride < reach:
            return 0 not in sizes
        reach += stride * (size - 1)
    return False


def require_whole_blocks(shape: Shape, dtype: DType) -> None:
    if dtype.block > 1 and (not shape or shape[-1] % dtype.block or type(shape[-1]) is Extent):
        raise InvalidValue(
            f"shape is {shape}; for {dtype} its last axis must be a fixed multiple of {dtype.block}"
        )


def axis_order(arguments: tuple[Any, ...], x: Strided) -> Shape:
    """The permutation that `transpose(*arguments)` means."""
    rank = len(x.shape)
    if not arguments or arguments[0] is None:
        arguments = (range(rank - 1, -1, -1),)
    given = integers("axes", arguments[0] if len(arguments) == 1 else arguments)
    order = tuple(axis("an entry of axes", position, rank) for position in given)
    if sorted(order) != list(range(rank)):
        raise InvalidValue(f"axes is {given}; it must name each of the {rank} axes once")
    if x.dtype.is_block and order[-1] != rank - 1:
        raise InvalidValue(f"axes is {given}; the last axis of {x.dtype} must stay last")
    return order


def resolve_shape(arguments: tuple[Any, ...], x: Strided) -> Shape:
    """The shape that `reshape(*arguments)` means, with any -1 worked out."""
    given = shape = sizes("shape", arguments[0] if len(arguments) == 1 else arguments)
    count = math.prod(x.shape)
    if shape.count(-1) == 1 and (known := -math.prod(shape)) > 0:
        rest = count // known
        dropped = (n for n in x.shape if type(n) is Extent and n not in shape and int(n) == rest)
        shape = tuple(next(dropped, rest) if size == -1 else size for size in shape)
    if min(shape, default=0) < 0 or math.prod(shape) != count:
        raise InvalidValue(f"shape is {given}; it must hold as many elements as {x.shape}")
    if _landmarks(shape) != _landmarks(x.shape):
        raise InvalidValue(f"shape is {given}; it must keep each run-time axis of {x.shape} whole")
    require_whole_blocks(shape, x.dtype)
    return shape


def _landmarks(shape: Shape) -> list[tuple[int, int]]:
    return [(size, math.prod(shape[:i])) for i, size in enumerate(shape) if type(size) is Extent]


def reshaped_strides(x: Strided, shape: Shape) -> Shape | None:
    """Strides that show `x` with another shape, or None when that takes a copy."""
    if 0 in shape:
        return contiguous_strides(shape, x.dtype)
    old = [
        pair for pair in zip(in_blocks(x.shape, x.dtype), x.strides, strict=True) if pair[0] != 1
    ]
    strides = []
    left, step = 1, x.dtype.size  # what remains of the evenly spaced stretch being divided
    for size in reversed(in_blocks(shape, x.dtype)):
        while left % size or (left == 1 and type(size) is Extent):
            outer, stride = old.pop()
            if left == 1:
                step = stride
            elif stride != left * step:
                return None
            left *= outer
            if outer is size:
                break
        strides.append(step)
        left, step = left // size, step * size
    if x.dtype.is_block and strides[0] != x.dtype.size:
        return None
    return tuple(reversed(strides))


def expand_key(key: Any, rank: int) -> list[Any]:
    """An index with one entry for each axis, and None for each new one."""
    parts = list(key) if isinstance(key, tuple) else [key]
    gaps = [i for i, part in enumerate(parts) if part is Ellipsis]
    missing = rank - sum(part is not None and part is not Ellipsis for part in parts)
    if missing < 0 or len(gaps) > 1:
        raise InvalidIndex(f"index is {key!r}; that is too many entries for rank {rank}")
    at = gaps[0] if gaps else len(parts)
    parts[at : at + 1] = [slice(None)] * missing
    return parts


def positions_of(part: slice, size: int) -> range:
    try:
        return range(*part.indices(size))
    except (TypeError, ValueError) as error:
        raise InvalidIndex(f"index is {part}; {error}") from None


def block_range(part: Any, columns: int, dtype: DType) -> tuple[int, int]:
    """The first block and the one past the last that a slice of a row takes."""
    if isinstance(part, slice) and not holds_size(ends_of(part)):
        taken = positions_of(part, columns)
        if taken.step == 1 and not taken.start % dtype.block and not len(taken) % dtype.block:
            return taken.start // dtype.block, (taken.start + len(taken)) // dtype.block
    raise InvalidIndex(f"index is {part!r}; a row of {dtype} is cut every {dtype.block} elements")


def ends_of(part: Any) -> tuple[Any, ...]:
    return (part.start, part.stop, part.step) if isinstance(part, slice) else (part,)
