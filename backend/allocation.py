"""Memory for results and workspaces: aligned for the kernels, and recycled when it is large."""

import math
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from backend import arrays, views
from backend.dtypes import DType
from backend.errors import OutOfMemory
from backend.quantized import Array, Data, Quantized

ALIGNMENT = 64
_BYTE = np.dtype(np.uint8)
_ALIGNED_FROM = 32 << 10  # below this, aligning costs more time than it saves
_RECYCLED_FROM = 1 << 20  # from here, malloc may give freed pages back, to fault in again
_RECYCLED_TOTAL = 512 << 20

_spare: deque[tuple[Array, int]] = deque(maxlen=8)  # blocks and their aligned addresses


class _Lease:
    """Owns a block for as long as any array uses it, then leaves it for the next result."""

    __slots__ = ("__array_interface__", "block", "spare")

    def __init__(self, block: tuple[Array, int], size: int) -> None:
        self.block, self.spare = block, _spare
        self.__array_interface__ = {
            "version": 3,
            "data": (block[1], False),
            "typestr": "|u1",
            "shape": (size,),
        }

    def __del__(self) -> None:
        self.spare.append(self.block)
        try:
            while sum([block.size for block, _ in list(self.spare)]) > _RECYCLED_TOTAL:
                self.spare.popleft()
        except IndexError:
            pass  # another thread took the last one


def align(block: Array) -> Array:
    return block[-arrays.address(block) % ALIGNMENT :]


class Fresh(NamedTuple):
    """An allocator of new memory. csrc/python/replay.c reads its fields, to do the same sooner."""

    shape: views.Shape
    numpy: np.dtype[Any]
    alignment: int  # 1 leaves it to NumPy

    def __call__(self) -> Array:
        if self.alignment == 1:
            return np.empty(self.shape, self.numpy)
        size = math.prod(self.shape) * self.numpy.itemsize
        try:
            block = np.empty(size + self.alignment - 1, _BYTE)
        except MemoryError, ValueError:
            _spare.clear()
            raise OutOfMemory(f"could not allocate {size:,} bytes") from None
        return np.ndarray(self.shape, self.numpy, block, -arrays.address(block) % self.alignment)


type Allocator = Fresh | Callable[[], Array]


def aligned_bytes(size: int) -> Array:
    return Fresh((size,), _BYTE, ALIGNMENT)()


def _recycled_bytes(size: int) -> Array:
    for _ in range(len(_spare)):
        try:
            block = _spare.pop()
        except IndexError:
            break
        if size <= block[0].size <= size + size // 4:
            return np.asarray(_Lease(block, size))
        _spare.appendleft(block)
    fresh = aligned_bytes(size)
    return np.asarray(_Lease((fresh, arrays.address(fresh)), size))


def allocator(shape: views.Shape, dtype: DType) -> Allocator:
    """A quick maker of uninitialised contiguous arrays; of the raw bytes, for a block type."""
    if dtype.is_block:
        shape = (*shape[:-1], shape[-1] // dtype.block * dtype.size)
    numpy = dtype.numpy
    size = math.prod(shape) * numpy.itemsize
    if _RECYCLED_FROM <= size <= _RECYCLED_TOTAL:
        return lambda: np.ndarray(shape, numpy, _recycled_bytes(size))
    return Fresh(shape, numpy, 1 if size < _ALIGNED_FROM else ALIGNMENT)


def empty(shape: views.Shape, dtype: DType) -> Data:
    array = allocator(shape, dtype)()
    return Quantized(array, dtype) if dtype.is_block else array
