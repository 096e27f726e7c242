"""Turns a graph into programs: order, placement, memory. Plans and eager calls both run these."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from backend import allocation, arrays, device, graph, memory
from backend.device import Backend, Frame, FrameMap, Program, Run
from backend.dtypes import U8
from backend.errors import Unsupported
from backend.extents import Extent
from backend.quantized import Array, Data, Quantized
from backend.tensor import Tensor

DEFAULT_BACKENDS = ("SIM0", "CPU")


class Placement(NamedTuple):
    node: Tensor
    backend: Backend
    refusals: tuple[str, ...]  # from the backends listed before it


def _place(node: Tensor, backends: Sequence[Backend]) -> Placement:
    refusals: tuple[str, ...] = ()
    for backend in backends:
        answer = backend.supports_op(node)
        if answer:
            return Placement(node, backend, refusals)
        refusals += (f"{backend.name}: {getattr(answer, 'reason', 'not supported')}",)
    raise Unsupported(
        f"no backend takes {node.op} {node.dtype}{list(node.shape)}: " + "; ".join(refusals)
    )


def _is_interpreted(placement: Placement) -> bool:
    """A prepared program has fixed parameters and offsets, unless its backend says otherwise."""
    return graph.moves(placement.node) and not hasattr(placement.backend, "prepares_moving_nodes")


def _size_in_bytes(tensor: Tensor) -> int:
    return tensor.size // tensor.dtype.block * tensor.dtype.size


def _is_fixed(tensor: Tensor) -> bool:
    """Whether it has the same shape and place in every run."""
    return not tensor.varies and tensor.shift is None


def _fills_buffer(tensor: Tensor) -> bool:
    return _is_fixed(tensor) and _size_in_bytes(tensor) >= tensor.buffer.size


def _compact(data: Data) -> Data:
    layout = arrays.layout(data)
    copy = allocation.empty(layout.shape, layout.dtype)
    arrays.raw(copy)[...] = arrays.raw(data)
    return copy


class Schedule:
    """A compiled graph. `run` trusts its frame: the caller has checked the inputs.

    If the caller `lends_workspace`, that also holds the kernels' scratch. Otherwise each run
    allocates what its intermediates need.
    """

    def __init__(
        self,
        tensors: Sequence[Tensor],
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        backends: Sequence[Backend],
        lends_workspace: bool,
    ) -> None:
        nodes = graph.computed(tensors)
        self.placements = [_place(node, backends) for node in nodes]

        places = {tensor.buffer: (slot, 0) for slot, tensor in enumerate(inputs)}
        numbers = [number for tensor in tensors for number in tensor.run_time_numbers()]
        extents = dict.fromkeys(each for number in numbers for each in number.extents())
        extents |= dict.fromkeys(n for tensor in tensors for n in tensor.shape if type(n) is Extent)
        self.memory = FrameMap(places, {size: i for i, size in enumerate(extents)}, None)
        self.allocators: list[allocation.Allocator] = []
        # A result that is less than its buffer is made in the arena, and copied out.
        partial_results = {y.buffer for y in outputs if y.buffer.kind == "temporary"}
        partial_results -= {y.buffer for y in outputs if _fills_buffer(y)}
        self.finders = [self._finder(y, y.buffer in partial_results) for y in outputs]

        lives = graph.lifetimes(nodes, outputs)
        transients = graph.transients(nodes, lives)
        # A fused pair still reads the first node's sources while it writes the second's output.
        held = {b: (first, last + (last in transients)) for b, (first, last) in lives.items()}
        for position, node in enumerate(nodes):
            if not node.targets:
                made = (y.buffer for y in node.outputs if y.buffer in partial_results)
                held |= dict.fromkeys(made, (position, len(nodes)))
        offsets, arena_size = memory.plan_arena(held) if held else ({}, 0)
        workspace = len(places)
        places.update({buffer: (workspace, offset) for buffer, offset in offsets.items()})
        if lends_workspace:
            self.memory.scratch = (workspace, arena_size)
        elif offsets:
            self.allocators.append(allocation.allocator((arena_size,), U8))

        self.programs: list[Program] = []
        start = 0
        groups = itertools.groupby(self.placements, lambda p: (id(p.backend), _is_interpreted(p)))
        for (_, interpreted), group in groups:
            stop = start + len(list(group))
            run = Run(nodes[start:stop], self.memory, start, lives, transients)
            prepare = device.interpreter if interpreted else device.prepare
            self.programs.append(prepare(self.placements[start].backend, run))
            start = stop
        scratch = max((getattr(each, "scratch_size", 0) for each in self.programs), default=0)
        self.workspace_size = arena_size + scratch

    def _finder(self, tensor: Tensor, copied: bool) -> Callable[[Frame], Any]:
        """Gives a temporary output new memory at each run. Returns what finds it in a frame."""
        buffer, places = tensor.buffer, self.memory.places
        find = partial(self.memory.array, tensor=tensor)
        if copied:
            return lambda frame: _compact(find(frame))
        if buffer.array is not None and _is_fixed(tensor):
            view = find([])
            return lambda frame: view
        if buffer.kind != "temporary" or buffer in places:
            return find
        slot = len(places)
        places[buffer] = (slot, 0)
        dtype, shape = tensor.dtype, tensor.shape
        if _is_fixed(tensor) and tensor.is_contiguous and _size_in_bytes(tensor) == buffer.size:
            self.allocators.append(allocation.allocator(shape, dtype))
            if dtype.is_block:
                return lambda frame: Quantized(frame[slot], dtype)
            return itemgetter(slot)
        self.allocators.append(allocation.allocator((buffer.size,), U8))
        if dtype.is_block or not _is_fixed(tensor) or not tensor.size:
            return find
        numpy, offset, strides = dtype.numpy, tensor.offset, tensor.strides
        return lambda frame: np.ndarray(shape, numpy, frame[slot], offset, strides)

    def run(self, frame: Frame, tail: Sequence[Array] = ()) -> list[Any]:
        """`frame` holds the inputs. `tail` is the workspace and the extents, where they exist."""
        for allocate in self.allocators:
            frame.append(allocate())
        frame += tail
        for program in self.programs:
            program(frame)
        results = []
        for find in self.finders:
            results.append(find(frame))
        return results
