"""Arrays of block types, as GGUF stores them. NumPy has no type for these."""

import math
from typing import Any

import numpy as np

from backend import codecs, dtypes, views
from backend.errors import InvalidType, InvalidValue

type Array = np.ndarray[Any, Any]

_DECODED_AT_ONCE = 1 << 17  # values; the temporaries then stay in the cache


class Quantized:
    """An array of a block type over `raw`: uint8, whose last axis is one row's bytes."""

    __slots__ = ("dtype", "raw", "shape", "signature", "strides")

    def __init__(self, raw: Any, type: dtypes.TypeLike) -> None:
        self.dtype = dtype = dtypes.dtype(type)
        if not dtype.is_block:
            raise InvalidType(f"type is {dtype}; it must be a block type, such as q8_0")
        array = np.asarray(raw)
        if array.dtype != np.uint8:
            raise InvalidType(f"raw has type {array.dtype}; it must be uint8")
        if array.ndim == 0 or array.shape[-1] % dtype.size:
            raise InvalidValue(
                f"raw has shape {array.shape}; its last axis must hold whole {dtype} blocks "
                f"of {dtype.size} bytes"
            )
        if array.size and array.strides[-1] != 1:
            raise InvalidValue(f"raw has strides {array.strides}; a row's bytes must be adjacent")
        self.raw: Array = array.view()  # of its own, so that nobody changes its shape
        if array is not raw and array.size and not np.may_share_memory(array, np.asarray(raw)):
            self.raw.flags.writeable = False  # a copy: a write would not reach `raw`
        self.shape = (*array.shape[:-1], array.shape[-1] // dtype.size * dtype.block)
        self.strides = (*array.strides[:-1], dtype.size)
        self.signature = (dtype, self.shape, self.strides, self.raw.flags.writeable)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def dequantize(self) -> Array:
        """The values, as a new float32 array."""
        blocks = np.ascontiguousarray(self.raw).reshape(-1, self.dtype.size)
        values = np.empty((len(blocks), self.dtype.block), np.float32)
        step = _DECODED_AT_ONCE // self.dtype.block
        with np.errstate(all="ignore"):
            for start in range(0, len(blocks), step):
                values[start : start + step] = codecs.decode(
                    blocks[start : start + step], self.dtype
                )
        return values.reshape(self.shape)

    def __getitem__(self, key: Any) -> Quantized:
        """NumPy's indexing of the outer axes. The last one can be sliced at block edges."""
        *outer, last = views.expand_key(key, self.ndim)
        start, stop = views.block_range(last, self.shape[-1], self.dtype)
        size = self.dtype.size
        return Quantized(self.raw[(*outer, slice(start * size, stop * size))], self.dtype)

    def transpose(self, *axes: Any) -> Quantized:
        """A view with the axes in this order. The last axis must stay last."""
        return Quantized(self.raw.transpose(views.axis_order(axes, self)), self.dtype)

    def reshape(self, *shape: Any) -> Quantized:
        """The same values in another shape, whose rows must be whole blocks."""
        *outer, columns = views.resolve_shape(shape, self)
        row_bytes = columns // self.dtype.block * self.dtype.size
        return Quantized(self.raw.reshape(*outer, row_bytes), self.dtype)

    def copy(self) -> Quantized:
        """The same blocks in new, contiguous memory."""
        return Quantized(self.raw.copy(), self.dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return Quantized, (self.raw, self.dtype)

    def __repr__(self) -> str:
        return f"Quantized({self.dtype}, shape={self.shape})"


type Data = Array | Quantized
