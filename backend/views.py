"""The arithmetic of shapes and byte strides. For a block type the last stride is a block's."""

import math
import operator
from collections.abc import Sequence
from typing import Any, Protocol, TypeAlias

from backend.dtypes import DType
from backend.errors import InvalidAxis, InvalidIndex, InvalidType, InvalidValue
from backend.extents import Extent as Extent, Size, holds_size, symbolic

Shape: TypeAlias = tuple[int, ...]


class Strided(Protocol):
    @property
    def dtype(self) -> DType: ...
    @property
    def shape(self) -> Shape: ...
    @property
    def strides(self) -> Shape: ...


def integer(name: str, value: Any) -> int:
    """A fixed integer."""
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


def _positions(part: slice, size: int) -> range:
    try:
        return range(*part.indices(size))
    except (TypeError, ValueError) as error:
        raise InvalidIndex(f"index is {part}; {error}") from None


def block_range(part: Any, columns: int, dtype: DType) -> tuple[int, int]:
    """The first block and the one past the last that a slice of a row takes."""
    if isinstance(part, slice) and not holds_size(_ends(part)):
        taken = _positions(part, columns)
        if taken.step == 1 and not taken.start % dtype.block and not len(taken) % dtype.block:
            return taken.start // dtype.block, (taken.start + len(taken)) // dtype.block
    raise InvalidIndex(f"index is {part!r}; a row of {dtype} is cut every {dtype.block} elements")


def _ends(part: Any) -> tuple[Any, ...]:
    return (part.start, part.stop, part.step) if isinstance(part, slice) else (part,)


def _run_time_position(position: int, size: int, written: str) -> int:
    if not -size <= position < size:
        raise InvalidIndex(f"index {written} is {position} in this run, on an axis of {size}")
    return position % size


def _run_time_start(start: int | None, stop: int | None, size: int, length: int, text: str) -> int:
    taken = range(size)[start:stop]
    if len(taken) != max(length, 0):
        raise InvalidIndex(
            f"index {text} takes {len(taken)} of {size} in this run; the graph needs {length}"
        )
    return taken.start if taken else 0


def _from_start(end: Any, size: Any) -> Any:
    """An end of a slice, counted from the start if it is never positive, as -2 and -n are."""
    if not isinstance(end, Size):
        return size + end if end < 0 else end
    return size + end if max((end.linear or {}).values(), default=0) < 0 else end


def _run_time_slice(part: Any, size: int) -> tuple[int | Size, int, int | None]:
    """Each run works out the start, and checks that NumPy would take the same elements."""
    ends = [
        symbolic(end) if holds_size(end) or end is None else integer("index", end)
        for end in _ends(part)
    ]
    if any(isinstance(end, Size) and end.linear is None for end in ends) or holds_size(ends[2:]):
        raise InvalidIndex(f"index is {part}; it must be a sum of whole multiples of extents")
    if not isinstance(part, slice):
        if not holds_size(part) and not -size <= ends[0] < size:
            raise InvalidIndex(f"index is {part}; it must be a position below {size}")
        return Size(_run_time_position, ends[0], size, str(part)), 1, None
    start, stop, step = ends
    if step not in (None, 1):
        raise InvalidIndex(f"index is {part}; on {size}, or with an extent, its step must be 1")
    whole = symbolic(size)
    first = 0 if start is None else _from_start(start, whole)
    span = (whole if stop is None else _from_start(stop, whole)) - first
    length = span.as_size() if isinstance(span, Size) else span
    if length > size:
        raise InvalidIndex(f"index is {part}; it may take {length} elements of an axis of {size}")
    length = length if length > 0 else 0
    if start in (None, 0) and (length is size or (type(size) is int and stop == length)):
        return 0, 1, length
    text = f"[{'' if start is None else start}:{'' if stop is None else stop}]"
    return Size(_run_time_start, start, stop, size, length, text), 1, length


def _slice_axis(part: Any, size: int, cuts_extents: bool) -> tuple[int | Size, int, int | None]:
    """The start, step and length of what `part` takes of an axis; no length if it drops it."""
    if type(size) is Extent or holds_size(_ends(part)):
        taken = _run_time_slice(part, size)
        if type(size) is Extent and taken[2] is not size and not cuts_extents:
            raise InvalidIndex(f"this op cuts the run-time axis {size}, which must be fixed")
        return taken
    if not isinstance(part, slice):
        position = integer("index", part)
        if not -size <= position < size:
            raise InvalidIndex(f"index is {position}; it must be a position below {size}")
        return position % size, 1, None
    positions = _positions(part, size)
    return positions.start if positions else 0, positions.step, len(positions)


def sliced(x: Strided, key: Any, cuts_extents: bool) -> tuple[Shape, Shape, int, Size | None]:
    """The shape, strides and byte offset of `x[key]`, and what each run adds to that offset."""
    parts = expand_key(key, len(x.shape))
    if x.dtype.is_block:
        parts[-1] = slice(*block_range(parts[-1], x.shape[-1], x.dtype))
    axes = zip(in_blocks(x.shape, x.dtype), x.strides, strict=True)
    shape, strides, offset, shift = [], [], 0, None
    for part in parts:
        size, stride = (1, 0) if part is None else next(axes)
        start, step, length = _slice_axis(slice(None) if part is None else part, size, cuts_extents)
        if isinstance(start, Size):
            shift = start * stride if shift is None else shift + start * stride
        else:
            offset += start * stride
        if length is not None:
            shape.append(length)
            strides.append(stride * step if length > 1 else stride)
    if x.dtype.is_block:
        shape[-1] *= x.dtype.block
    return tuple(shape), tuple(strides), offset, shift
