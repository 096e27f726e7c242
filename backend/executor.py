"""Turns a graph into programs: order, placement, memory. Plans and eager calls both run these."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

from backend import allocation, device, graph, memory
from backend.device import Backend, Frame, FrameMap, Program, Run
from backend.dtypes import U8
from backend.errors import Unsupported
from backend.quantized import Array
from backend.tensor import Tensor
from backend.views import Extent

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


class Schedule:
    """A compiled graph. `run` trusts its frame: the caller has checked the inputs."""

    def __init__(
        self,
        tensors: Sequence[Tensor],
        inputs: Sequence[Tensor],
        outputs: Sequence[Tensor],
        backends: Sequence[Backend],
        lend_scratch: bool,
    ) -> None:
        nodes = graph.computed(tensors)
        self.placements = [_place(node, backends) for node in nodes]

        places = {tensor.buffer: (slot, 0) for slot, tensor in enumerate(inputs)}
        sizes = (size for tensor in tensors for size in tensor.shape)
        extents = dict.fromkeys(size for size in sizes if isinstance(size, Extent))
        self.memory = FrameMap(places, {size: i for i, size in enumerate(extents)}, None)
        self._allocators: list[Callable[[], Array]] = []
        self._results = [self._result(tensor) for tensor in outputs]

        lives = graph.lifetimes(nodes, outputs)
        transients = graph.transients(nodes, lives)
        # A fused pair still reads the first node's sources while it writes the second's output.
        held = {b: (first, last + (last in transients)) for b, (first, last) in lives.items()}
        offsets, arena_size = memory.plan_arena(held) if held else ({}, 0)
        workspace = len(places)
        places.update({buffer: (workspace, offset) for buffer, offset in offsets.items()})
        if lend_scratch:
            self.memory.scratch = (workspace, arena_size)
        self.has_workspace = lend_scratch or bool(offsets)

        self._programs: list[Program] = []
        start = 0
        for _, group in itertools.groupby(self.placements, lambda each: id(each.backend)):
            stop = start + len(list(group))
            run = Run(nodes[start:stop], self.memory, start, lives, transients)
            self._programs.append(device.prepare(self.placements[start].backend, run))
            start = stop
        scratch = max((getattr(each, "scratch_size", 0) for each in self._programs), default=0)
        self.workspace_size = arena_size + scratch

    def _result(self, tensor: Tensor) -> Callable[[Frame], Any]:
        """Gives a temporary output new memory at each run. Returns what finds it in a frame."""
        buffer, places = tensor.buffer, self.memory.places
        find = partial(self.memory.array, tensor=tensor)
        fixed_shape = Extent not in map(type, tensor.shape)
        if buffer.array is not None and fixed_shape:
            view = find([])
            return lambda frame: view
        if buffer.kind != "temporary" or buffer in places:
            return find
        places[buffer] = (len(places), 0)
        whole = tensor.size * tensor.dtype.size == buffer.size and tensor.is_contiguous
        if whole and not tensor.dtype.is_block and fixed_shape:
            self._allocators.append(allocation.allocator(tensor.shape, tensor.dtype))
            return itemgetter(places[buffer][0])
        self._allocators.append(allocation.allocator((buffer.size,), U8))
        return find

    def run(self, frame: Frame, tail: Sequence[Array] = ()) -> list[Any]:
        """`frame` holds the inputs. `tail` is the workspace and the extents, where they exist."""
        for allocate in self._allocators:
            frame.append(allocate())
        frame += tail
        for program in self._programs:
            program(frame)
        results = []
        for find in self._results:
            results.append(find(frame))
        return results
