"""Plan once, run often. This is also aclnn's two-phase call: `compile`, then `Plan.run`."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from backend import allocation, arrays, graph, registry, views
from backend.dtypes import U8
from backend.errors import InvalidType, InvalidValue, MissingArgument, suggest
from backend.executor import DEFAULT_BACKENDS, Placement, Schedule
from backend.quantized import Array, Data, Packed
from backend.tensor import Tensor
from backend.views import Extent


def _staged(data: Data, like: Tensor) -> Array:
    """A copy of an input that has the strides the graph was planned for."""
    if views.repeats_elements(like):
        raise InvalidValue(
            f"{like.params['name']} has strides {data.strides}; it must have {like.strides}"
        )
    wanted = arrays.Layout(like.dtype, data.shape, like.strides)
    low, high = views.span(wanted)
    copy = arrays.raw(arrays.view(allocation.allocator((high - low,), U8)(), -low, wanted))
    copy[...] = arrays.raw(data)
    return copy


def _set_extent(sizes: dict[Extent, int], extent: Extent, size: int, origin: str) -> None:
    if not 0 <= size <= extent:
        raise InvalidValue(f"{origin} makes {extent.name} {size}; it must be 0 to {int(extent)}")
    if sizes.setdefault(extent, size) != size:
        raise InvalidValue(f"{origin} makes {extent.name} {size}; it is already {sizes[extent]}")


class Plan:
    """A compiled graph. Threads may share it; if it writes to state, they take turns."""

    def __init__(self, outputs: Tensor | Sequence[Tensor], backends: Any) -> None:
        self._single = not isinstance(outputs, list | tuple)
        results: list[Any] = list(outputs) if isinstance(outputs, list | tuple) else [outputs]
        if not results or any(each is None for each in results):
            raise MissingArgument("outputs is missing; it must hold graph tensors")
        if not all(isinstance(each, Tensor) for each in results):
            raise InvalidType("outputs must be graph tensors; start from input() or constant()")
        tensors = graph.ordered(results)
        inputs = [tensor for tensor in tensors if tensor.op == "INPUT"]
        self._schedule = Schedule(tensors, inputs, results, registry.resolve(backends), True)
        self._inputs = {tensor.params["name"]: tensor for tensor in inputs}
        self._extents = {extent.name: extent for extent in self._schedule.memory.extents}
        names = [tensor.params["name"] for tensor in inputs]
        names += [extent.name for extent in self._schedule.memory.extents]
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise InvalidValue(f"two inputs or extents are named {twice}; names must differ")

        self._held = [
            t.buffer.array for t in tensors if t.buffer.array is not None and not t.sources
        ]
        written = {target.buffer for tensor in tensors for target in tensor.targets}
        self._written = arrays.Regions(b.array for b in written if b.array is not None)
        self._writes_state = bool(self._written)
        self._turn = threading.Lock()
        self._idle_workspaces: list[Array] = []

    @property
    def workspace_size(self) -> int:
        """The bytes that a run needs beside its inputs and outputs, at any alignment."""
        size = self._schedule.workspace_size
        return size and size + allocation.ALIGNMENT - 1

    @property
    def placements(self) -> Sequence[Placement]:
        return self._schedule.placements

    def explain(self) -> str:
        """A line for each node: where it runs, and why the backends before that one refused it."""
        lines = [
            f"{i}: {node.op} {node.dtype}{list(node.shape)} on {backend.name}"
            + (f" (refused by {'; '.join(refusals)})" if refusals else "")
            for i, (node, backend, refusals) in enumerate(self.placements)
        ]
        return "\n".join([*lines, f"workspace: {self.workspace_size} bytes"])

    def _bind(self, name: str, like: Tensor, value: Any, sizes: dict[Extent, int]) -> Array:
        if value is None:
            raise MissingArgument(f"input {name} is missing")
        data = value
        if (
            type(data) is not np.ndarray
            or data.dtype is not like.dtype.numpy
            or like.dtype.is_block
            or not data.flags.aligned
        ):
            data = arrays.readable(name, value)
            data = data.unpack() if isinstance(data, Packed) else data
            if (dtype := arrays.layout(data).dtype) is not like.dtype:
                raise InvalidType(f"{name} has type {dtype}; the plan takes {like.dtype}")
        shape = data.shape
        if shape != like.shape:
            pairs = list(zip(shape, like.shape, strict=False))
            if len(shape) != like.ndim or any(type(b) is int and a != b for a, b in pairs):
                raise InvalidValue(f"{name} has shape {shape}; the plan takes {like.shape}")
            for size, extent in pairs:
                if isinstance(extent, Extent):
                    _set_extent(sizes, extent, size, f"the shape of {name}")
        array = arrays.raw(data)
        in_place = views.same_strides(shape, data.strides, like.strides)
        if in_place and not (self._writes_state and self._written.meet(array)):
            return array
        return _staged(data, like)

    def _lent(self, workspace: Any, frame: list[Array]) -> Array:
        if isinstance(workspace, bytes | bytearray):
            workspace = memoryview(workspace)
        array = arrays.raw(arrays.writable("workspace", workspace))
        if not array.flags.c_contiguous or array.nbytes < self.workspace_size:
            raise InvalidValue(
                f"workspace has {array.nbytes} bytes; it must have {self.workspace_size}, adjacent"
            )
        block = array.reshape(-1).view(np.uint8)[: self.workspace_size]
        if any(np.may_share_memory(block, other) for other in frame + self._held):
            raise InvalidValue("workspace overlaps an input, a constant or state; it must not")
        return allocation.align(block)

    def run(self, /, *, workspace: Any = None, **arguments: Any) -> Any:
        """Runs on the named inputs, and on the extents that their shapes do not give.

        Returns new arrays, one or a tuple as `compile` was given them.
        """
        sizes: dict[Extent, int] = {}
        for name, value in arguments.items():
            if name in self._extents:
                _set_extent(sizes, self._extents[name], views.integer(name, value), "the call")
            elif name not in self._inputs:
                known = [*self._inputs, *self._extents]
                raise InvalidValue(f"the plan has no input {name}; {suggest(name, known)}")
        frame = []
        for name, like in self._inputs.items():
            frame.append(self._bind(name, like, arguments.get(name), sizes))
        if len(sizes) < len(self._extents):
            absent = next(name for name, each in self._extents.items() if each not in sizes)
            raise MissingArgument(f"extent {absent} is missing")

        if workspace is not None:
            tail = [self._lent(workspace, frame)]
        else:
            try:
                tail = [self._idle_workspaces.pop()]
            except IndexError:
                tail = [allocation.aligned_bytes(self._schedule.workspace_size)]
        if sizes:
            tail.append(np.array([sizes[each] for each in self._extents.values()], np.int64))
        if self._writes_state:
            with self._turn:
                results = self._schedule.run(frame, tail)
        else:
            results = self._schedule.run(frame, tail)
        if workspace is None:
            self._idle_workspaces.append(tail[0])
        return results[0] if self._single else tuple(results)


def compile(outputs: Tensor | Sequence[Tensor], backends: Any = DEFAULT_BACKENDS) -> Plan:
    """Plans what `outputs` need, with each node on the first of `backends` that supports it."""
    return Plan(outputs, backends)
