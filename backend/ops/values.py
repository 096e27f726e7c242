"""What the references share: reading any type as float64, and rounding to any type."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from backend.dtypes import DType
from backend.quantized import Array, Data, Quantized

CHUNK = 1 << 21  # float64 values that a reference works on at once


def float64(x: Data) -> Array:
    """A new contiguous array of the values."""
    return np.array(x.dequantize() if isinstance(x, Quantized) else x, np.float64, order="C")


def chunks(count: int, cost: int) -> Iterator[slice]:
    """Cuts `count` items of `cost` values each into slices of about CHUNK values."""
    step = max(1, CHUNK // max(1, cost))
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def with_rank(x: Any, rank: int) -> Any:
    """A view with leading axes of size 1 added."""
    return x[(None,) * (rank - x.ndim) + (...,)]


def rounded(values: Array, dtype: DType) -> Array:
    """Values as `dtype` stores them: an array of that type, or the bytes of its blocks."""
    with np.errstate(all="ignore"):
        if not dtype.is_block:
            return values.astype(dtype.numpy, copy=False)
        import gguf

        row_bytes = values.shape[-1] // dtype.block * dtype.size
        if values.size == 0:
            return np.empty((*values.shape[:-1], row_bytes), np.uint8)
        kind = gguf.GGMLQuantizationType[dtype.name.upper()]
        blocks = gguf.quantize(values.astype(np.float32).reshape(1, -1), kind)
        return blocks.reshape(*values.shape[:-1], row_bytes)
