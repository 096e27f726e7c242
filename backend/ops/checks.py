"""Checks of arguments. Each error names the argument, its value and the rule."""

import math
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any, cast

import numpy as np

from backend.dtypes import DType
from backend.errors import InvalidType, InvalidValue, MissingArgument
from backend.extents import Extent, Size, holds_size, planning, symbolic
from backend.tensor import MAX_RANK, Tensor
from backend.views import Shape, axis, integer, integers, size, sizes

__all__ = [
    "INT32_MAX",
    "axis",
    "broadcast",
    "choice",
    "count",
    "counts",
    "each_run",
    "fixed",
    "flag",
    "has_shape",
    "integer",
    "integers",
    "number",
    "operand",
    "out_type",
    "repeats_into",
    "shape_rule",
    "size",
    "sizes",
]

INT32_MAX = 2**31 - 1  # the most that one of ggml's parameters holds
_REALS = (float, int, np.floating, np.integer)
_FLOAT32_MAX = float(np.finfo(np.float32).max)


def operand(
    name: str,
    x: Tensor | None,
    types: Sequence[DType] | None = None,
    ranks: tuple[int, int] = (0, MAX_RANK),
    blocks: bool = False,
) -> None:
    """`x` is present, with a rank in `ranks`, and one of `types` or, if `blocks`, a block type."""
    if x is None:
        raise MissingArgument(f"{name} is missing")
    if not isinstance(x, Tensor):
        raise InvalidType(f"{name} is a {type(x).__name__}; it must be one array")
    if types is not None and x.dtype not in types and not (blocks and x.dtype.is_block):
        allowed = ", ".join([dtype.name for dtype in types] + ["a block type"] * blocks)
        raise InvalidType(f"{name} has type {x.dtype}; it must be one of {allowed}")
    low, high = ranks
    if not low <= len(x.shape) <= high:
        rule = low if low == high else f"{low} to {high}"
        raise InvalidValue(f"{name} has shape {x.shape}; its rank must be {rule}")


def out_type(out: Tensor | None, default: DType, allowed: Sequence[DType] | None = None) -> DType:
    """The type of a result that `out` may choose."""
    if out is None:
        return default
    operand("out", out, allowed)
    return out.dtype


def shape_rule(name: str, x: Tensor, holds: bool, rule: str) -> None:
    if not holds:
        raise InvalidValue(f"{name} has shape {x.shape}; {rule}")


def has_shape(name: str, x: Tensor, shape: Shape, types: Sequence[DType] | None = None) -> None:
    """`x` is an operand of exactly this shape."""
    operand(name, x, types)
    shape_rule(name, x, x.shape == shape, f"it must be {shape}")


def each_run(name: str, x: Tensor, holds: Callable[..., bool], rule: str, *sizes: int) -> None:
    """A rule that compares sizes. If any is an extent, each run checks `holds(*sizes)` first."""
    if not holds_size(sizes):
        return shape_rule(name, x, holds(*sizes), rule)
    shape = x.shape

    def check(*real: int) -> None:
        if not holds(*real):
            given = ", ".join(f"{a} is {b}" for a, b in zip(sizes, real, strict=True) if a != b)
            raise InvalidValue(f"{name} has shape {shape}, where {given}; {rule}")

    guards = planning.get()
    assert guards is not None, "extents are seen only while planning"
    guards.append(Size(check, *sizes))


def fixed(name: str, x: Tensor, *axes: int) -> tuple[int, ...]:
    """The sizes of axes that an op does arithmetic on, which therefore cannot be extents."""
    sizes = tuple(x.shape[each] for each in axes)
    shape_rule(name, x, Extent not in map(type, sizes), f"axes {list(axes)} must have fixed sizes")
    return sizes


def number(name: str, value: Any, minimum: float = -math.inf) -> float:
    """A real number within float32's range.

    One that depends on an extent comes back as a `Size`, which each run checks. It can go through
    arithmetic and be a node's parameter, but cannot be compared.
    """
    if isinstance(value := symbolic(value), Size):
        return cast(float, Size(number, name, value, minimum))
    if value is None:
        raise MissingArgument(f"{name} is missing")
    if not isinstance(value, _REALS):
        raise InvalidType(f"{name} is {value!r}; it must be a number")
    if not abs(value if isinstance(value, int) else float(value)) <= _FLOAT32_MAX:
        raise InvalidValue(f"{name} is {value}; it must be finite in float32")
    if value < minimum:
        raise InvalidValue(f"{name} is {value}; it must be at least {minimum}")
    return float(value)


def counts(name: str, given: Any, lowest: float = 0, highest: float = math.inf) -> Shape:
    """A fixed integer within limits, or several, as a tuple."""
    values = integers(name, given)
    if not all(lowest <= value <= highest for value in values):
        rule = f"at least {lowest}" if highest == math.inf else f"from {lowest} to {highest:,}"
        raise InvalidValue(f"{name} is {given}; it must be {rule}")
    return values


def count(name: str, given: Any, lowest: float = 0, highest: float = math.inf) -> int:
    return counts(name, integer(name, given), lowest, highest)[0]


def choice(name: str, value: Any, options: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in options:
        raise InvalidValue(f"{name} is {value!r}; it must be one of {', '.join(options)}")


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, int | np.bool_ | np.integer) or value not in (0, 1):
        raise InvalidType(f"{name} is {value!r}; it must be True or False")
    return bool(value)


def _divides(part: int, whole: int) -> bool:
    if part in (whole, 1):
        return True
    return type(part) is int and type(whole) is int and part > 0 and whole % part == 0


def repeats_into(name: str, x: Tensor, parts: Sequence[int], whole: Shape) -> None:
    """Each of `parts`, aligned at the end, divides its axis of `whole` at every run."""
    if not all(map(_divides, reversed(parts), reversed(whole), strict=False)):
        raise InvalidValue(f"{name} has shape {x.shape}; {tuple(parts)} must divide {whole}")


def broadcast(first: Shape, second: Shape) -> Shape:
    """`first`, with its missing axes and those of size 1 taken from `second`."""
    pairs = zip_longest(reversed(first), reversed(second), fillvalue=1)
    return tuple(other if size == 1 else size for size, other in pairs)[::-1]
