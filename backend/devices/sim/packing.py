"""Weights laid out once for SIM0's matrix kernels."""

from functools import partial
from typing import Any

from backend import allocation, arrays
from backend.devices.sim.extension import ffi, lib
from backend.devices.sim.lowering import describe, packed_layout
from backend.dtypes import DType
from backend.packed import Packed
from backend.quantized import Array, Data
from backend.views import Shape


def _holding(described: Any, data: Data) -> Any:
    described.data = ffi.cast("void *", arrays.address(arrays.raw(data)))
    return described


def _unpack(dtype: DType, shape: Shape, packed: Array) -> Data:
    w = allocation.empty(shape, dtype)
    layout = arrays.layout(w)
    lib.sim_unpack(_holding(packed_layout(layout)[0], packed), _holding(describe(layout), w))
    return w


def pack(w: Data) -> Data | Packed:
    layout = arrays.layout(w)
    described, size = packed_layout(layout)
    if not size:
        return w
    packed = allocation.aligned_bytes(size)
    lib.sim_pack(_holding(describe(layout), w), _holding(described, packed), 0)
    return Packed(
        packed, layout.dtype, layout.shape, pack, partial(_unpack, layout.dtype, layout.shape)
    )
