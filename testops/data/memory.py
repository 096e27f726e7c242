"""Buffers that show up a backend which reads or writes outside its operands."""

import ctypes
import mmap

import numpy as np

import backend
from testops.spec.layout import Operand
from testops.spec.values import Array, Value

_PAGE = mmap.PAGESIZE
_NO_ACCESS = 0

_mprotect = ctypes.CDLL(None, use_errno=True).mprotect
_mprotect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


class Buffer:
    """`size` bytes between two pages that fault, flush with the first or with the second.

    Only the pages that are touched take memory, so a view may span gigabytes."""

    def __init__(self, size: int, flush_with_end: bool) -> None:
        inner = max(-(-size // _PAGE), 1) * _PAGE
        mapping = mmap.mmap(-1, inner + 2 * _PAGE, mmap.MAP_PRIVATE | mmap.MAP_NORESERVE)
        pages = np.frombuffer(mapping, np.uint8)
        for guard in (0, _PAGE + inner):
            if _mprotect(pages.ctypes.data + guard, _PAGE, _NO_ACCESS):
                raise OSError(ctypes.get_errno(), "cannot protect a guard page")
        self.mapping, self.size = mapping, size
        self.bytes = pages[_PAGE : _PAGE + inner]
        self.start = inner - size if flush_with_end else 0
        self.address: int = pages.ctypes.data + _PAGE + self.start

    def fill(self, byte: int) -> None:
        self.mapping.madvise(mmap.MADV_HUGEPAGE)
        self.bytes.fill(byte)

    def first_other_than(self, byte: int) -> int | None:
        """The offset from `address` of the first byte that holds another value."""
        words = self.bytes.view(np.uint64)
        if words.min() == words.max() == byte * 0x0101010101010101:
            return None
        return int(np.argmax(self.bytes != byte)) - self.start

    def reaches(self, address: int) -> bool:
        """Whether the address lies in the buffer or its guards."""
        return -_PAGE <= address - self.address + self.start < self.bytes.size + _PAGE

    def view(self, operand: Operand) -> Value:
        return view_of(self.bytes, operand._replace(offset=self.start + operand.offset))


def view_of(memory: Array, operand: Operand) -> Value:
    dtype = backend.dtype(operand.type)
    if not dtype.is_block:
        return np.ndarray(operand.shape, dtype.numpy, memory, operand.offset, operand.strides)
    shape = (*operand.shape[:-1], operand.shape[-1] // dtype.block * dtype.size)
    raw = np.ndarray(shape, np.uint8, memory, operand.offset, (*operand.strides[:-1], 1))
    return backend.Quantized(raw, operand.type)


def bits(array: Array) -> Array:
    """The same memory as unsigned integers, so that NaN equals NaN."""
    return array.view(f"u{array.itemsize}")
