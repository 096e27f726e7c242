"""NumPy's basic indexing of a tensor, where an index or an axis may depend on extents."""

from typing import Any

from backend.errors import InvalidIndex
from backend.extents import Extent, Size, holds_size, symbolic
from backend.views import (
    Shape,
    Strided,
    block_range,
    ends_of,
    expand_key,
    in_blocks,
    integer,
    positions_of,
)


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
        for end in ends_of(part)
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
    if type(size) is Extent and type(length) is int and length > 1 and not holds_size(ends):
        # As in NumPy, a short axis gives fewer. One element stays fixed, so that it broadcasts.
        skipped = start if start and start > 0 else -stop if stop and stop < 0 else 0
        most = min(length, int(size) - skipped)
        length = size.clipped(skipped, most) if most > 0 else 0
    if length > size:
        raise InvalidIndex(f"index is {part}; it may take {length} elements of an axis of {size}")
    length = length if length > 0 else 0
    all_asked_for = type(size) is int and stop is symbolic(length)
    if type(first) is int and first == 0 and (length is size or all_asked_for):
        return 0, 1, length
    text = f"[{'' if start is None else start}:{'' if stop is None else stop}]"
    return Size(_run_time_start, start, stop, size, length, text), 1, length


def _require_full(length: int, needed: int, name: str) -> int:
    if length != needed:
        raise InvalidIndex(
            f"a slice takes {name}, which is {length} in this run; the graph needs {needed}"
        )
    return 0


def at_full_length(shape: Shape) -> tuple[Shape, Size | None]:
    """The shape with clipped slices at their bounds, and an offset of 0 that refuses other runs."""
    sizes, shift = list(shape), None
    for axis, size in enumerate(shape):
        if type(size) is Extent and size.is_clipped:
            sizes[axis], check = int(size), Size(_require_full, size, int(size), size.name)
            shift = check if shift is None else shift + check
    return tuple(sizes), shift


def _slice_axis(part: Any, size: int, cuts_extents: bool) -> tuple[int | Size, int, int | None]:
    """The start, step and length of what `part` takes of an axis; no length if it drops it."""
    if type(size) is Extent or holds_size(ends_of(part)):
        taken = _run_time_slice(part, size)
        if type(size) is Extent and taken[2] is not size and not cuts_extents:
            raise InvalidIndex(f"this op cuts the run-time axis {size}, which must be fixed")
        return taken
    if not isinstance(part, slice):
        position = integer("index", part)
        if not -size <= position < size:
            raise InvalidIndex(f"index is {position}; it must be a position below {size}")
        return position % size, 1, None
    positions = positions_of(part, size)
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
