"""What the references share: reading any type as float64, and rounding to any type."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from backend.dtypes import DType
from backend.errors import InvalidIndex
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
    return x[(None,) * (rank - x.ndim) + (...,)] if x.ndim < rank else x


def require_in_range(name: str, index: Array, size: int) -> None:
    outside = index[(index < 0) | (index >= size)]
    if outside.size:
        raise InvalidIndex(f"{name} holds {outside[0]}; it must be at least 0 and below {size}")


def _iq4_nl_blocks(values: Array) -> Array:
    """`gguf` cannot make these: the levels nearest at full range, then the least-squares scale."""
    from gguf.quants import IQ4_NL

    levels = np.array(IQ4_NL.kvalues, np.float32)
    x = values.reshape(-1, 32)
    peak = np.take_along_axis(x, np.abs(x).argmax(axis=1)[:, None], axis=1)
    empty = np.abs(peak) < 1e-15
    scaled = np.where(empty, levels[0], x * (1 / (peak / levels[0])))
    codes = np.searchsorted((levels[:-1] + levels[1:]) / 2, scaled, side="right").astype(np.uint8)
    weighted = np.square(x, dtype=np.float64) * levels[codes]
    fit = (weighted * x).sum(axis=1) / (weighted * levels[codes]).sum(axis=1)
    scales = np.where(empty, 0, fit[:, None]).astype("<f2")
    return np.hstack([scales.view(np.uint8), codes[:, :16] | codes[:, 16:] << 4])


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
        row = values.astype(np.float32).reshape(1, -1)
        blocks = _iq4_nl_blocks(row) if dtype.name == "iq4_nl" else gguf.quantize(row, kind)
        return blocks.reshape(*values.shape[:-1], row_bytes)
