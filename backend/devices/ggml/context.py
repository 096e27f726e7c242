"""A ggml context that makes tensors with the shapes and strides of NumPy arrays."""

import math
from functools import cache
from typing import Any

from backend import views
from backend.devices.ggml.library import Handle, ffi, text
from backend.dtypes import DType
from backend.errors import OutOfMemory, Unsupported
from backend.views import Strided

RANK = 4
_MAX_TENSORS = 32  # five operands, their views, and the op's own


def require(condition: object, reason: str) -> None:
    """Refuses a node that would trip one of ggml's assertions."""
    if not condition:
        raise Unsupported(reason)


def extents(x: Strided) -> list[int]:
    """ggml's `ne`: four sizes, innermost first."""
    return [*map(int, reversed(x.shape)), *[1] * (RANK - len(x.shape))]


def is_dense(x: Strided) -> bool:
    return views.same_strides(x.shape, x.strides, views.contiguous_strides(x.shape, x.dtype))


@cache
def _type_number(ggml: Any, dtype: DType) -> int:
    import gguf

    # GGUF fixes the numbers. The sizes come first, as ggml cannot say which ones it knows.
    number = gguf.GGMLQuantizationType.__members__.get(dtype.name.upper(), -1)
    require(
        number >= 0
        and (ggml.ggml_blck_size(number), ggml.ggml_type_size(number)) == (dtype.block, dtype.size)
        and text(ggml.ggml_type_name(number)) == dtype.name,
        f"this ggml has no type {dtype}",
    )
    return int(number)


class Context:
    """`context.add(a, b)` calls `ggml_add(ctx, a, b)`, and likewise for every constructor."""

    def __init__(self, ggml: Any) -> None:
        self.ggml = ggml
        size = _MAX_TENSORS * ggml.ggml_tensor_overhead()
        size += ggml.ggml_graph_overhead_custom(_MAX_TENSORS, False)
        self._handle = ffi.gc(ggml.ggml_init((size, ffi.NULL, True)), ggml.ggml_free)
        self._buffer: Handle = None

    def __getattr__(self, name: str) -> Any:
        function = getattr(self.ggml, f"ggml_{name}")
        return lambda *arguments: function(self._handle, *arguments)

    def tensor(self, x: Strided) -> tuple[Handle, Handle]:
        """A tensor laid out like `x`, and the one that owns its bytes, first to last."""
        require(len(x.shape) <= RANK, f"ggml has at most {RANK} axes")
        require(math.prod(x.shape), "ggml's kernels do not take empty operands")
        kind, ne = _type_number(self.ggml, x.dtype), extents(x)
        if is_dense(x):
            dense = self.new_tensor_4d(kind, *ne)
            return dense, dense

        size, block = x.dtype.size, x.dtype.block
        low, high = views.span(x)
        require(low == 0, "ggml has no negative strides")
        require(not views.repeats_elements(x), "ggml's views do not repeat elements")
        counts = [ne[0] // block, *ne[1:]]
        nb = [*reversed(x.strides), *[0] * (RANK - len(x.shape))]
        # ggml reads the layout from every stride, also those of axes that have one element.
        for axis in range(RANK):
            if counts[axis] == 1:
                nb[axis] = max((nb[i] * counts[i] for i in range(axis)), default=size)
        require(all(step % size == 0 for step in nb), f"strides must be whole {x.dtype} blocks")

        # A view starts with adjacent elements; a permutation then puts that axis in its place.
        adjacent = [axis for axis in range(RANK) if nb[axis] == size or counts[axis] == 1]
        require(adjacent, "ggml's views need one axis of adjacent elements")
        order = list(range(RANK))
        order[0], order[adjacent[0]] = adjacent[0], 0
        owner = self.new_tensor_4d(kind, high // size * block, 1, 1, 1)
        view = self.view_4d(owner, *(ne[i] for i in order), *(nb[i] for i in order[1:]), 0)
        return self.permute(view, *order) if adjacent[0] else view, owner

    def graph(self, result: Handle) -> Handle:
        graph = self.new_graph_custom(_MAX_TENSORS, False)
        self.ggml.ggml_build_forward_expand(graph, result)
        return graph

    def allocate(self, buffer_type: Handle) -> None:
        """Gives memory, for as long as the context lives, to each tensor that has none."""
        buffer = self.backend_alloc_ctx_tensors_from_buft(buffer_type)
        if not buffer:
            name = text(self.ggml.ggml_backend_buft_name(buffer_type))
            raise OutOfMemory(f"ggml could not allocate a {name} buffer")
        self._buffer = ffi.gc(buffer, self.ggml.ggml_backend_buffer_free)
