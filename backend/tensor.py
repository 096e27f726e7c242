"""The one node type. A tensor is a window on a buffer, and the op that fills it."""

import copy
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import wraps
from types import EllipsisType
from typing import Any, Concatenate, Protocol

import numpy as np

from backend import arrays, slicing, views
from backend.buffer import Buffer
from backend.dtypes import DType, TypeLike
from backend.errors import InvalidArgument, InvalidType, InvalidValue
from backend.extents import Extent, Size, planning, symbolic, with_bounds
from backend.journal import Page
from backend.quantized import Array
from backend.views import Shape

MAX_RANK = 8
MAX_BYTES = 1 << 48

type Param = float | bool | tuple[float, ...] | None


class ForeignArray(Protocol):
    """An array of another library, such as a PyTorch tensor."""

    def __dlpack__(self) -> Any: ...


type Number = float | np.floating[Any] | np.integer[Any]
type Operand = Tensor | Array | ForeignArray | list[Any] | tuple[Any, ...] | Number | Size
type Sizes = int | Size | Sequence[int | Size]
type Index = int | np.integer[Any] | Size | slice | EllipsisType | None

OPERATORS: dict[str, Callable[..., Tensor]] = {}  # filled by backend.operators

next_serial = itertools.count().__next__
_NO_PARAMS: Mapping[str, Any] = frozendict()
_NOT_COMPUTED = frozenset(("VIEW", "INPUT", "CONSTANT", "STATE", "SIZE"))


def _or_at_full_length[**P](
    method: Callable[Concatenate[Tensor, P], Tensor],
) -> Callable[Concatenate[Tensor, P], Tensor]:
    """What cannot be done to a slice that may be short is done to it `at_full_length`."""

    @wraps(method)
    def retried(self: Tensor, /, *args: P.args, **kwargs: P.kwargs) -> Tensor:
        try:
            return method(self, *args, **kwargs)
        except InvalidArgument:
            if (full := self.at_full_length()) is self:
                raise
        return method(full, *args, **kwargs)

    return retried


class Tensor:
    """A node of a graph. It has a type and a shape, but no values until a plan runs.

    Indexing, `transpose` and their kin give views, as in NumPy. `+ - * / @` add nodes. `+=` and its
    kin write in place to state and intermediates, and give a new tensor for an input or a constant.

    Attributes
    ----------
    op
        An op's name, VIEW, or a leaf: INPUT, CONSTANT, STATE, or SIZE for a run-time number.
    sources
        In the op's order, with None for an absent one.
    targets
        The tensors given as `out`.
    strides, offset
        In bytes.
    """

    __slots__ = (
        "__weakref__",
        "_shape",
        "buffer",
        "dtype",
        "extra_outputs",
        "formulas",
        "guards",
        "offset",
        "op",
        "pages",
        "params",
        "serial",
        "shift",
        "sources",
        "strides",
        "targets",
        "varies",
        "within",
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
        sources: tuple[Tensor | None, ...] = (),
        params: Mapping[str, Any] = _NO_PARAMS,
    ) -> None:
        if len(shape) > MAX_RANK:
            raise InvalidValue(f"shape is {shape}; the rank must be at most {MAX_RANK}")
        if math.prod(filter(None, shape)) > MAX_BYTES // dtype.size * dtype.block:
            raise InvalidValue(f"shape is {shape}; a tensor must be at most 2^48 bytes")
        self.op, self.dtype, self._shape, self.strides = op, dtype, shape, strides
        self.buffer, self.offset, self.sources, self.params = buffer, offset, sources, params
        self.extra_outputs: tuple[Tensor, ...] = ()
        self.targets: tuple[Tensor, ...] = ()
        self.serial = next_serial()
        self.pages: tuple[Page, ...] | None = None
        self.varies = Extent in map(type, shape)
        self.shift: Size | None = None  # bytes that each run adds to the offset, as for `x[n - 1]`
        self.within: Tensor | None = None  # with a shift: the tensor that it always lies in
        self.formulas: Mapping[str, Size] = _NO_PARAMS  # the parameters that each run works out
        self.guards: tuple[Size, ...] = ()  # each raises in a run whose sizes the op refuses

    @property
    def shape(self) -> Shape:
        """A size that each run gives is a `Size` here, and inside a backend an `Extent`."""
        if self.varies and planning.get() is None:
            return tuple(map(symbolic, self._shape))
        return self._shape

    @property
    def outputs(self) -> tuple[Tensor, ...]:
        return (self, *self.extra_outputs)

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> int:
        """The number of elements, which follows any extent in the shape."""
        return math.prod(self.shape)

    @property
    def is_contiguous(self) -> bool:
        dense = views.contiguous_strides(self._shape, self.dtype)
        return views.same_strides(self._shape, self.strides, dense)

    @property
    def is_computed(self) -> bool:
        """Whether it is neither a leaf nor a view."""
        return self.op not in _NOT_COMPUTED

    def run_time_numbers(self) -> list[Size]:
        """All that has to be worked out from a run's extents for this tensor."""
        numbers = [*self.formulas.values(), *self.guards]
        if self.varies:
            numbers += (size.symbol for size in self._shape if type(size) is Extent)
        return numbers if self.shift is None else [*numbers, self.shift]

    def alias(self, op: str, sources: tuple[Tensor, ...] = ()) -> Tensor:
        """Another tensor on the same elements."""
        twin = Tensor(op, self.dtype, self._shape, self.strides, self.buffer, self.offset, sources)
        twin.shift, twin.within = self.shift, self.within
        return twin

    def with_shape(self, shape: Shape) -> Tensor:
        """This tensor as it is in one run."""
        real = copy.copy(self)
        real._shape, real.varies = shape, False
        return real

    def __repr__(self) -> str:
        return f"Tensor({self.op}, {self.dtype}, shape={self.shape})"

    def __eq__(self, other: object) -> bool:
        """A tensor equals only itself. It has no values to compare with numbers."""
        if isinstance(other, int | float | np.generic | np.ndarray):
            self.__array__()
        return self is other

    __hash__ = object.__hash__

    def __array__(self, *args: Any, **kwargs: Any) -> Array:
        raise InvalidType("a graph tensor has no values; compile it and run the plan")

    def _view(
        self, shape: Shape, strides: Shape, offset: int = 0, shift: Size | None = None
    ) -> Tensor:
        if self.buffer.unpacker:
            raise InvalidValue("packed weights have no views; take the view, then pack it")
        if (shape, strides, offset, shift) == (self._shape, self.strides, 0, None):
            return self
        base = self.sources if self.op == "VIEW" else (self,)
        view = Tensor("VIEW", self.dtype, shape, strides, self.buffer, self.offset + offset, base)
        view.shift, view.within = self.shift, self.within
        if shift is not None:
            view.shift = shift if self.shift is None else self.shift + shift
            view.within = self.within or self
        return view

    def at_full_length(self) -> Tensor:
        """A view in which a slice such as `x[-3:]` has all 3 rows, for what needs a fixed size.

        A run in which it has fewer is then refused.
        """
        shape, check = slicing.at_full_length(self._shape)
        return self._view(shape, self.strides, 0, check) if check is not None else self

    @_or_at_full_length
    def __getitem__(self, key: Index | tuple[Index, ...]) -> Tensor:
        """A view, by NumPy's basic indexing. An index or an end of a slice may use extents."""
        # An op that cuts a run-time axis would do so at numbers that it took from the bound.
        return self._view(*slicing.sliced(self._layout, key, cuts_extents=planning.get() is None))

    def __setitem__(self, key: Index | tuple[Index, ...], value: Operand) -> None:
        """Writes to part of state or of an intermediate, with `value` broadcast and converted."""
        part = self[key]
        if not isinstance(value, Tensor):
            value = OPERATORS["tensor"](value, self.dtype)
        if not (overlap(value, part) and same_view(value, part)):  # as it is after `x[i] += y`
            try:
                value = value.broadcast_to(part.shape)
            except InvalidValue:
                part = part.at_full_length()
                value = value.broadcast_to(part.shape)
            OPERATORS["cast"](value, out=part)

    def __iter__(self) -> Iterator[Tensor]:
        if not self.ndim:
            raise InvalidType("a tensor of rank 0 has no rows to go through")
        rows = self.at_full_length()
        return (rows[i] for i in range(rows.shape[0]))

    @property
    def _layout(self) -> arrays.Layout:
        return arrays.Layout(self.dtype, self._shape, self.strides)

    @_or_at_full_length
    def reshape(self, *shape: Sizes) -> Tensor:
        """A view where the strides allow one, as in NumPy, and otherwise a copy.

        One size may be -1. A run-time axis cannot be split, or merged with another.
        """
        resolved = views.resolve_shape(shape, self._layout)
        if resolved == self._shape:
            return self
        strides = views.reshaped_strides(self._layout, resolved)
        return self.copy().reshape(resolved) if strides is None else self._view(resolved, strides)

    def transpose(self, *axes: int | Sequence[int] | None) -> Tensor:
        """A view with the axes in the given order, or reversed: NumPy's meaning, not PyTorch's."""
        order = views.axis_order(axes, self._layout)
        return self._view(
            tuple(self._shape[i] for i in order), tuple(self.strides[i] for i in order)
        )

    permute = transpose

    def swapaxes(self, first: int, second: int) -> Tensor:
        """A view with two axes exchanged."""
        i, j = (views.axis("axis", given, self.ndim) for given in (first, second))
        return self.transpose([{i: j, j: i}.get(k, k) for k in range(self.ndim)])

    @property
    def T(self) -> Tensor:
        """A view with the axes reversed."""
        return self.transpose()

    @property
    def mT(self) -> Tensor:
        """A view with the last two axes exchanged."""
        return self.swapaxes(-1, -2)

    @_or_at_full_length
    @with_bounds
    def broadcast_to(self, shape: Sizes) -> Tensor:
        """A view that repeats the axes of size 1, and may add leading ones."""
        wanted = views.sizes("shape", shape)
        if wanted == self.shape:
            return self
        padded = self[(None,) * (len(wanted) - self.ndim)]
        sizes = list(zip(padded.shape, wanted, padded.strides, strict=False))
        if len(wanted) < self.ndim or any(new < 0 or old not in (1, new) for old, new, _ in sizes):
            raise InvalidValue(f"shape is {wanted}; {self.shape} does not broadcast to it")
        return self._view(wanted, tuple(step if old == new else 0 for old, new, step in sizes))

    def astype(self, dtype: TypeLike) -> Tensor:
        """A contiguous copy of another type, as `cast` gives."""
        return OPERATORS["cast"](self, dtype)

    def copy(self) -> Tensor:
        """A contiguous copy, which later writes to this tensor leave alone."""
        return OPERATORS["cast"](self, self.dtype)

    def _update(self, name: str, other: Operand) -> Tensor:
        return OPERATORS[name](self, other, out=None if self.buffer.read_only else self)

    def __neg__(self) -> Tensor:
        return OPERATORS["negative"](self)

    def __abs__(self) -> Tensor:
        return OPERATORS["abs"](self)

    def __add__(self, other: Operand) -> Tensor:
        return OPERATORS["add"](self, other)

    def __radd__(self, other: Operand) -> Tensor:
        return OPERATORS["add"](other, self)

    def __iadd__(self, other: Operand) -> Tensor:
        return self._update("add", other)

    def __sub__(self, other: Operand) -> Tensor:
        return OPERATORS["sub"](self, other)

    def __rsub__(self, other: Operand) -> Tensor:
        return OPERATORS["sub"](other, self)

    def __isub__(self, other: Operand) -> Tensor:
        return self._update("sub", other)

    def __mul__(self, other: Operand) -> Tensor:
        return OPERATORS["mul"](self, other)

    def __rmul__(self, other: Operand) -> Tensor:
        return OPERATORS["mul"](other, self)

    def __imul__(self, other: Operand) -> Tensor:
        return self._update("mul", other)

    def __truediv__(self, other: Operand) -> Tensor:
        return OPERATORS["div"](self, other)

    def __rtruediv__(self, other: Operand) -> Tensor:
        return OPERATORS["div"](other, self)

    def __itruediv__(self, other: Operand) -> Tensor:
        return self._update("div", other)

    def __matmul__(self, other: Operand) -> Tensor:
        return OPERATORS["matmul"](self, other)

    def __rmatmul__(self, other: Operand) -> Tensor:
        return OPERATORS["matmul"](other, self)

    def __imatmul__(self, other: Operand) -> Tensor:
        return self._update("matmul", other)


def temporary(op: str, dtype: DType, shape: Shape) -> Tensor:
    """A contiguous tensor in a buffer of its own."""
    views.require_whole_blocks(shape, dtype)
    buffer = Buffer("temporary", math.prod(shape) // dtype.block * dtype.size)
    return Tensor(op, dtype, shape, views.contiguous_strides(shape, dtype), buffer)


def overlap(first: Tensor, second: Tensor) -> bool:
    """Whether the byte ranges of two tensors meet, in some run."""
    first, second = first.within or first, second.within or second
    a, b = first.buffer, second.buffer
    if a is not b and (a.array is None or b.array is None):
        return False
    (low, high), (other_low, other_high) = views.span(first._layout), views.span(second._layout)
    shift = b.address + second.offset - a.address - first.offset
    return max(low, other_low + shift) < min(high, other_high + shift)


@with_bounds
def same_view(first: Tensor, second: Tensor) -> bool:
    """For tensors that overlap: whether they do so element for element."""
    return (
        first.buffer.address + first.offset == second.buffer.address + second.offset
        and (first.dtype, first._shape, first.shift) == (second.dtype, second._shape, second.shift)
        and views.same_strides(first._shape, first.strides, second.strides)
    )
