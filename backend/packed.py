"""Weights in a backend's private layout."""

from collections.abc import Callable
from typing import Any

from backend import views
from backend.dtypes import DType
from backend.quantized import Array, Data

type Unpacker = Callable[[Array], Data]


class Packed:
    """Weights in SIM0's private layout, from `backend.pack`. Other backends see them unpacked.

    A pickle holds the plain weights, and they are packed again for the machine that loads it.
    """

    __slots__ = ("dtype", "packer", "raw", "shape", "signature", "strides", "unpacker")

    def __init__(
        self,
        raw: Array,
        dtype: DType,
        shape: views.Shape,
        packer: Callable[[Data], Data | Packed],
        unpacker: Unpacker,
    ) -> None:
        self.raw, self.dtype, self.shape = raw, dtype, shape
        self.packer, self.unpacker = packer, unpacker
        self.strides = views.contiguous_strides(shape, dtype)
        self.signature = (dtype, shape)

    def unpack(self) -> Data:
        """A copy of the weights as they were before packing."""
        return self.unpacker(self.raw)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.packer, (self.unpack(),)

    def __repr__(self) -> str:
        return f"Packed({self.dtype}, shape={self.shape})"
