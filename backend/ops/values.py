"""What the references share: reading any type as float64, and rounding to any type."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from backend import codecs
from backend.dtypes import F8, DType
from backend.errors import InvalidIndex
from backend.quantized import Array, Data, Quantized

CHUNK = 1 << 21  # float64 values that a reference works on at once
_F8_MAX = 448


def float64(x: Data) -> Array:
    """A new contiguous array of the values."""
    return np.array(x.dequantize() if isinstance(x, Quantized) else x, np.float64, order="C")


def chunks(count: int, cost: int) -> Iterator[slice]:
    """Cuts `count` items of `cost` values each into slices of about CHUNK values."""
    step = max(1, CHUNK // max(1, cost))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def with_rank(x: Any, rank: int) -> Any:
    """A view with leading axes of size 1 added."""
    return x[(None,) * (rank - x.ndim) + (...,)] if x.ndim < rank else x


def require_in_range(name: str, index: Array, size: int) -> None:
    outside = index[(index < 0) | (index >= size)]
    if outside.size:
        raise InvalidIndex(f"{name} holds {outside[0]}; it must be at least 0 and below {size}")


def truncated(values: Array, dtype: DType) -> Array:
    """Floats as integers: toward zero, held within the type's range, with 0 for NaN."""
    limits = np.iinfo(dtype.numpy)
    # The top of a 64-bit type is no float64, but the number after it is.
    above = values >= float(limits.max + 1)
    within = np.where(above | np.isnan(values), 0, np.maximum(values, float(limits.min)))
    return np.where(above, dtype.numpy.type(limits.max), within.astype(dtype.numpy))


def saturated(values: Array, dtype: DType) -> Array:
    """f8_e4m3 has no infinity, so what lies beyond its range becomes its largest number."""
    return np.clip(values, -_F8_MAX, _F8_MAX) if dtype is F8 else values


def rounded(values: Array, dtype: DType) -> Array:
    """Values as `dtype` stores them: an array of that type, or the bytes of its blocks."""
    with np.errstate(all="ignore"):
        if not dtype.is_block:
            return np.asarray(saturated(values, dtype)).astype(dtype.numpy, copy=False)
        shape = (*values.shape[:-1], values.shape[-1] // dtype.block * dtype.size)
        if values.size == 0:
            return np.empty(shape, np.uint8)
        blocks = values.astype(np.float32).reshape(-1, dtype.block)
        return codecs.encode(blocks, dtype).reshape(shape)
