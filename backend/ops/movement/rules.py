"""What the ops that only rearrange elements share."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from backend.dtypes import PLAIN_TYPES, DType
from backend.errors import InvalidType, InvalidValue
from backend.ops import checks
from backend.ops.spec import Op
from backend.ops.values import float64, rounded
from backend.quantized import Array, Data
from backend.tensor import MAX_RANK, Tensor


def _numbers(x: Data) -> Array:
    return x if isinstance(x, np.ndarray) and x.dtype.kind in "iub" else float64(x)


def moving(
    name: str, sources: tuple[str, ...], move: Callable[..., Array], in_place: tuple[str, ...] = ()
) -> Op:
    """An op whose reference is `move`, which takes the node and the sources that are present."""

    def reference(node: Tensor, *inputs: Data | None) -> Array:
        return move(node, *(_numbers(x) for x in inputs if x is not None))

    return Op(name, sources, reference, in_place)


def plain(name: str, x: Tensor, lowest_rank: int = 0, highest_rank: int = MAX_RANK) -> None:
    checks.operand(name, x, PLAIN_TYPES, (lowest_rank, highest_rank))


def element(name: str, value: Any, dtype: DType) -> float:
    """A number as `dtype` holds it. Only a float type may round it."""
    if not isinstance(value, float | int | np.number | np.bool_):
        raise InvalidType(f"{name} is {value!r}; it must be a fixed number")
    exact = value.item() if isinstance(value, np.generic) else value
    if isinstance(exact, complex) or (isinstance(exact, int) and abs(exact) > 1 << 1023):
        raise InvalidValue(f"{name} is {value}; {dtype} cannot hold it")
    held = float(rounded(np.array(float(exact)), dtype))
    fits = held == exact
    if dtype.is_float:
        fits = math.isfinite(held) == math.isfinite(exact)
    if not fits:
        raise InvalidValue(f"{name} is {value}; {dtype} cannot hold it")
    return held
