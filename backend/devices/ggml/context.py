"""A ggml context that makes tensors with the shapes and strides of NumPy arrays."""

import math
from functools import cache
from typing import Any

from backend import views
from backend.devices.ggml.library import Handle, ffi, fields, text
from backend.dtypes import DType
from backend.errors import OutOfMemory, Unsupported
from backend.extents import Extent
from backend.views import Strided

RANK = 4
TENSORS_PER_NODE = 64  # its operands, their views, and what its builder makes


def require(condition: object, reason: str) -> None:
    """Refuses a node that would trip one of ggml's assertions."""
    if not condition:
        raise Unsupported(reason)


def extents(x: Strided) -> list[int]:
    """ggml's `ne`: four sizes, innermost first."""
    return [*map(int, reversed(x.shape)), *[1] * (RANK - len(x.shape))]


def is_fixed(x: Strided) -> bool:
    return not any(isinstance(n, Extent) for n in x.shape)


def is_dense(x: Strided) -> bool:
    return views.same_strides(x.shape, x.strides, views.contiguous_strides(x.shape, x.dtype))


@cache
def _type_number(ggml: Any, dtype: DType) -> int:
    # The sizes come first, as ggml cannot say which numbers it knows.
    number = dtype.number
    require(
        number >= 0
        and (ggml.ggml_blck_size(number), ggml.ggml_type_size(number)) == (dtype.block, dtype.size)
        and text(ggml.ggml_type_name(number)) == dtype.name,
        f"this ggml has no type {dtype}",
    )
    return number


def _require_shape(x: Strided) -> None:
    require(len(x.shape) <= RANK, f"ggml has at most {RANK} axes")
    require(math.prod(x.shape), "ggml's kernels do not take empty operands")


class Context:
    """`context.add(a, b)` calls `ggml_add(ctx, a, b)`, and likewise for every constructor."""

    def __init__(self, ggml: Any, capacity: int = TENSORS_PER_NODE) -> None:
        self.ggml, self._capacity = ggml, capacity
        size = self._capacity * ggml.ggml_tensor_overhead()
        size += ggml.ggml_graph_overhead_custom(self._capacity, True)
        self._handle = ffi.gc(ggml.ggml_init((size, ffi.NULL, True)), ggml.ggml_free)
        self._buffer: Handle = None

    def __getattr__(self, name: str) -> Any:
        function = getattr(self.ggml, f"ggml_{name}")
        return lambda *arguments: function(self._handle, *arguments)

    def tensor(self, x: Strided) -> tuple[Handle, Handle]:
        """A tensor laid out like `x`, and the one that owns its bytes, first to last."""
        _require_shape(x)
        kind = _type_number(self.ggml, x.dtype)
        if is_dense(x):
            dense = self.new_tensor_4d(kind, *extents(x))
            return dense, dense
        owner = self.new_tensor_4d(kind, views.span(x)[1] // x.dtype.size * x.dtype.block, 1, 1, 1)
        return self._view(owner, x, 0), owner

    def window(self, whole: Handle, x: Strided, offset: int) -> Handle:
        """The part of a dense tensor that is laid out like `x`, in the form that models give it."""
        _require_shape(x)
        if not is_dense(x) or math.prod(x.shape) != math.prod(fields(whole).ne):
            return self._view(whole, x, offset)
        return (
            whole if list(fields(whole).ne) == extents(x) else self.reshape_4d(whole, *extents(x))
        )

    def _view(self, owner: Handle, x: Strided, offset: int) -> Handle:
        size, ne = x.dtype.size, extents(x)
        require(views.span(x)[0] == 0, "ggml has no negative strides")
        require(not views.repeats_elements(x), "ggml's views do not repeat elements")
        counts = [ne[0] // x.dtype.block, *ne[1:]]
        nb = [*reversed(x.strides), *[0] * (RANK - len(x.shape))]
        # Kernels step from row to row by nb[1] even where that axis has one element, so such an
        # axis takes the stride of the next one that has more.
        for axis in range(RANK):
            if counts[axis] == 1:
                following = next((nb[i] for i in range(axis, RANK) if counts[i] > 1), 0)
                nb[axis] = (
                    max(following, *(nb[i] * counts[i] for i in range(axis))) if axis else size
                )
        require(all(step % size == 0 for step in nb), f"strides must be whole {x.dtype} blocks")

        # A view starts with adjacent elements; a permutation then puts that axis in its place.
        adjacent = [axis for axis in range(RANK) if nb[axis] == size or counts[axis] == 1]
        require(adjacent, "ggml's views need one axis of adjacent elements")
        order = list(range(RANK))
        order[0], order[adjacent[0]] = adjacent[0], 0
        view = self.view_4d(owner, *(ne[i] for i in order), *(nb[i] for i in order[1:]), offset)
        return self.permute(view, *order) if adjacent[0] else view

    def graph(self, gradients: bool) -> Handle:
        return self.new_graph_custom(self._capacity, gradients)

    def allocate(self, buffer_type: Handle) -> None:
        """Gives memory, for as long as the context lives, to each tensor that has none."""
        buffer = self.backend_alloc_ctx_tensors_from_buft(buffer_type)
        if not buffer:
            name = text(self.ggml.ggml_backend_buft_name(buffer_type))
            raise OutOfMemory(f"ggml could not allocate a {name} buffer")
        self._buffer = ffi.gc(buffer, self.ggml.ggml_backend_buffer_free)
