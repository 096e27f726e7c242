"""Where an operand's elements lie in memory, with the views that upstream's cases take."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import backend
from testops.spec.params import MalformedCase


class Operand(NamedTuple):
    """A strided view of a buffer, in NumPy's axis order. Strides and offset count bytes."""

    type: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    within: str = ""  # the input whose buffer it shares, when it has none of its own

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        dtype = backend.dtype(self.type)
        return self.size // dtype.block * dtype.size

    @property
    def end(self) -> int:
        """One past the last byte of the buffer that the view touches."""
        if not self.size:
            return self.offset
        dtype = backend.dtype(self.type)
        steps = (*self.shape[:-1], *(n // dtype.block for n in self.shape[-1:]))
        last = sum((n - 1) * stride for n, stride in zip(steps, self.strides, strict=True))
        return self.offset + last + dtype.size

    def view(self, ne: Sequence[int], offset: int = 0) -> Operand:
        """A window of `ne` elements, innermost first, with the same strides."""
        _row_blocks(self.type, ne[0])
        return self._replace(shape=tuple(reversed(ne)), offset=self.offset + offset)

    def transpose(self, order: Sequence[int]) -> Operand:
        """As NumPy's: axis `i` of the result is axis `order[i]`."""
        if backend.dtype(self.type).is_block and order[-1] != len(order) - 1:
            raise MalformedCase(f"the rows of a {self.type} tensor cannot be permuted")
        return self._replace(
            shape=tuple(self.shape[axis] for axis in order),
            strides=tuple(self.strides[axis] for axis in order),
        )

    def permute(self, axes: Sequence[int]) -> Operand:
        """As ggml_permute: `ne[i]` becomes `ne[axes[i]]`."""
        require_permutation(axes)
        return self.transpose([3 - axes.index(3 - axis) for axis in range(4)])

    def sharing(self, name: str) -> Operand:
        return self._replace(within=name)

    def with_gaps(self) -> Operand:
        """As many elements, as a window of rows that are three times as long."""
        if self.size <= math.prod(self.shape[-1:]):
            raise MalformedCase("gaps needs an operand with more than one row")
        *outer, width = self.shape
        return packed(self.type, (*outer, 3 * width))._replace(shape=self.shape)

    def spread(self) -> Operand:
        """The same elements, with the outermost slices so far apart that 32-bit offsets wrap."""
        axis = next((i for i, n in enumerate(self.shape[:-1]) if n > 1), None)
        if axis is None:
            raise MalformedCase("far needs an operand with more than one row")
        dtype = backend.dtype(self.type)
        distance = max(2**32, 2**31 * dtype.size // dtype.block)
        unit = self.strides[axis] * self.shape[axis]  # a whole multiple, as in a window of a cache
        stride = unit * -(-distance // (unit * (self.shape[axis] - 1)))
        return self._replace(strides=(*self.strides[:axis], stride, *self.strides[axis + 1 :]))


def packed(type: str, shape: Sequence[int]) -> Operand:
    """A row-major operand of this NumPy shape."""
    return _packed(type, tuple(shape))


@lru_cache(256)  # making a case lays each operand out several times
def _packed(type: str, shape: tuple[int, ...]) -> Operand:
    strides = [backend.dtype(type).size]
    for axis, extent in enumerate(reversed(shape)):
        strides.append(strides[-1] * max(1, extent if axis else _row_blocks(type, extent)))
    return Operand(type, shape, tuple(reversed(strides[:-1])))


def tensor(type: str, *ne: int) -> Operand:
    """A row-major operand with ggml's extents, innermost first."""
    return packed(type, ne[::-1])


def require_permutation(axes: Sequence[int]) -> None:
    if sorted(axes) != [0, 1, 2, 3]:
        raise MalformedCase(f"{list(axes)} is not a permutation of 0 to 3")


def _row_blocks(type: str, length: int) -> int:
    block = backend.dtype(type).block
    if length % block:
        raise MalformedCase(f"a {type} row holds a multiple of {block} elements, not {length}")
    return length // block
