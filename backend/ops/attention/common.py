"""Checks and steps that several ops of this family share."""

from collections.abc import Callable
from typing import Any

from backend.errors import InvalidValue
from backend.ops import checks
from backend.ops.movement.copy import CPY
from backend.tensor import Tensor


def count(name: str, value: Any, minimum: int = 0) -> int:
    """A fixed integer that one of ggml's parameters can hold."""
    number = checks.integer(name, value)
    if type(number) is not int or not minimum <= number < 2**31:
        raise InvalidValue(f"{name} is {number}; it must be fixed, from {minimum} to 2**31 - 1")
    return number


def dense_rows(x: Tensor) -> Tensor:
    """`x`, or a copy if the elements of its rows are not adjacent."""
    return x if x.strides[-1] == x.dtype.size or x.shape[-1] == 1 else x.copy()


def into_dense_rows(apply: Callable[[Tensor | None], Tensor], out: Tensor | None) -> Tensor:
    """For a kernel that writes whole rows: makes its node, and a copy if `out` has none."""
    result = apply(out)
    if dense_rows(result) is result:
        return result
    return CPY.node((apply(None),), result.dtype, result.shape, out)
