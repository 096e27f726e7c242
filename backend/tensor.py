"""The one node type. A tensor is a window on a buffer, and the op that fills it."""

import itertools
import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Literal, TypeAlias

from backend import arrays, views
from backend.dtypes import DType
from backend.errors import InvalidType, InvalidValue
from backend.quantized import Array, Unpacker
from backend.views import Shape

MAX_RANK = 8
MAX_BYTES = 1 << 48

Param: TypeAlias = float | bool | tuple[float, ...] | None
# "out" is the array that an eager call writes to.
Kind: TypeAlias = Literal["input", "constant", "state", "temporary", "out"]

_serials = itertools.count()
_NO_PARAMS: Mapping[str, Any] = MappingProxyType({})


class Buffer:
    """Memory that tensors share. Constants and state have their `array` from the start."""

    __slots__ = ("address", "array", "kind", "size", "unpacker")

    def __init__(
        self,
        kind: Kind,
        size: int = 0,
        array: Array | None = None,
        unpacker: Unpacker | None = None,
    ) -> None:
        self.kind, self.size, self.array, self.unpacker = kind, size, array, unpacker
        self.address = 0 if array is None else arrays.address(array)


class Tensor:
    """A node of a graph. `strides` and `offset` count bytes.

    `op` is an op's name, VIEW, or a leaf: INPUT, CONSTANT or STATE. `sources` are in the op's
    order, with None for an absent one. `targets` are the tensors given as `out`.
    """

    __slots__ = (
        "buffer",
        "dtype",
        "extra_outputs",
        "offset",
        "op",
        "params",
        "serial",
        "shape",
        "sources",
        "strides",
        "targets",
    )
    __array_ufunc__ = None  # makes `array + tensor` come to __radd__

    def __init__(
        self,
        op: str,
        dtype: DType,
        shape: Shape,
        strides: Shape,
        buffer: Buffer,
        offset: int = 0,
        sources: "tuple[Tensor | None, ...]" = (),
        params: Mapping[str, Any] = _NO_PARAMS,
    ) -> None:
        if len(shape) > MAX_RANK:
            raise InvalidValue(f"shape is {shape}; the rank must be at most {MAX_RANK}")
        if math.prod(filter(None, shape)) > MAX_BYTES // dtype.size * dtype.block:
            raise InvalidValue(f"shape is {shape}; a tensor must be at most 2^48 bytes")
        self.op, self.dtype, self.shape, self.strides = op, dtype, shape, strides
        self.buffer, self.offset, self.sources, self.params = buffer, offset, sources, params
        self.extra_outputs: tuple[Tensor, ...] = ()
        self.targets: tuple[Tensor, ...] = ()
        self.serial = next(_serials)

    @property
    def outputs(self) -> "tuple[Tensor, ...]":
        return (self, *self.extra_outputs)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_contiguous(self) -> bool:
        dense = views.contiguous_strides(self.shape, self.dtype)
        return views.same_strides(self.shape, self.strides, dense)

    def __repr__(self) -> str:
        return f"Tensor({self.op}, {self.dtype}, shape={self.shape})"

    def __array__(self, *args: Any, **kwargs: Any) -> Array:
        raise InvalidType("a graph tensor has no values; compile it and run the plan")

    def _view(self, shape: Shape, strides: Shape, offset: int = 0) -> "Tensor":
        if self.buffer.unpacker:
            raise InvalidValue("packed weights have no views; take the view, then pack it")
        if (shape, strides, offset) == (self.shape, self.strides, 0):
            return self
        base = self.sources if self.op == "VIEW" else (self,)
        return Tensor("VIEW", self.dtype, shape, strides, self.buffer, self.offset + offset, base)

    def __getitem__(self, key: Any) -> "Tensor":
        return self._view(*views.sliced(self, key))

    def reshape(self, *shape: Any) -> "Tensor":
        """A view where the strides allow one, as in NumPy, and otherwise a copy."""
        resolved = views.resolve_shape(shape, self)
        if resolved == self.shape:
            return self
        strides = views.reshaped_strides(self, resolved)
        return self.copy().reshape(resolved) if strides is None else self._view(resolved, strides)

    def transpose(self, *axes: Any) -> "Tensor":
        order = views.axis_order(axes, self)
        return self._view(
            tuple(self.shape[i] for i in order), tuple(self.strides[i] for i in order)
        )

    permute = transpose

    def swapaxes(self, first: int, second: int) -> "Tensor":
        i, j = (views.axis("axis", given, self.ndim) for given in (first, second))
        return self.transpose([{i: j, j: i}.get(k, k) for k in range(self.ndim)])

    @property
    def T(self) -> "Tensor":
        return self.transpose()

    @property
    def mT(self) -> "Tensor":
        return self.swapaxes(-1, -2)

    def broadcast_to(self, shape: Any) -> "Tensor":
        wanted = views.integers("shape", shape)
        if wanted == self.shape:
            return self
        padded = self[(None,) * (len(wanted) - self.ndim)]
        sizes = list(zip(padded.shape, wanted, padded.strides, strict=False))
        if len(wanted) < self.ndim or any(new < 0 or old not in (1, new) for old, new, _ in sizes):
            raise InvalidValue(f"shape is {wanted}; {self.shape} does not broadcast to it")
        return self._view(wanted, tuple(step if old == new else 0 for old, new, step in sizes))

    def astype(self, dtype: Any) -> "Tensor":
        return _apply("cast", self, dtype)

    def copy(self) -> "Tensor":
        return _apply("cast", self, self.dtype)

    def __neg__(self) -> "Tensor":
        return _apply("mul", self, -1.0)

    def __add__(self, other: Any) -> "Tensor":
        return _apply("add", self, other)

    def __radd__(self, other: Any) -> "Tensor":
        return _apply("add", other, self)

    def __sub__(self, other: Any) -> "Tensor":
        return _apply("sub", self, other)

    def __rsub__(self, other: Any) -> "Tensor":
        return _apply("sub", other, self)

    def __mul__(self, other: Any) -> "Tensor":
        return _apply("mul", self, other)

    def __rmul__(self, other: Any) -> "Tensor":
        return _apply("mul", other, self)

    def __truediv__(self, other: Any) -> "Tensor":
        return _apply("div", self, other)

    def __rtruediv__(self, other: Any) -> "Tensor":
        return _apply("div", other, self)

    def __matmul__(self, other: Any) -> "Tensor":
        return _apply("matmul", self, other)

    def __rmatmul__(self, other: Any) -> "Tensor":
        return _apply("matmul", other, self)


def _apply(function: str, *arguments: Any) -> Tensor:
    import backend  # the ops are built on this module, so operators find them when called

    result: Tensor = getattr(backend, function)(*arguments)
    return result


def temporary(op: str, dtype: DType, shape: Shape) -> Tensor:
    """A contiguous tensor in a buffer of its own."""
    views.require_whole_blocks(shape, dtype)
    buffer = Buffer("temporary", math.prod(shape) // dtype.block * dtype.size)
    return Tensor(op, dtype, shape, views.contiguous_strides(shape, dtype), buffer)


def overlap(first: Tensor, second: Tensor) -> bool:
    """Whether the byte ranges of two tensors meet."""
    a, b = first.buffer, second.buffer
    if a is not b and (a.array is None or b.array is None):
        return False
    (low, high), (other_low, other_high) = views.span(first), views.span(second)
    shift = b.address + second.offset - a.address - first.offset
    return max(low, other_low + shift) < min(high, other_high + shift)


def same_view(first: Tensor, second: Tensor) -> bool:
    """For tensors that overlap: whether they do so element for element."""
    return (
        first.buffer.address + first.offset == second.buffer.address + second.offset
        and (first.dtype, first.shape) == (second.dtype, second.shape)
        and views.same_strides(first.shape, first.strides, second.strides)
    )
