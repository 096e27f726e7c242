"""Plan once, run often. This is also aclnn's two-phase call: `compile`, then `Plan.run`."""

from collections.abc import Sequence
from typing import Any, overload

import numpy as np

from backend import allocation, arrays, graph, locks, registry, views
from backend.dtypes import U8
from backend.errors import InvalidType, InvalidValue, MissingArgument, suggest
from backend.executor import DEFAULT_BACKENDS, Placement, Schedule
from backend.extents import Extent, with_bounds
from backend.packed import Packed
from backend.quantized import Array, Data
from backend.tensor import Tensor

type Backends = registry.BackendLike | Sequence[Any]  # a mixed list is inferred as of objects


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


class Plan[Results]:
    """A compiled graph, from `compile`. Threads that share it take turns if it writes state."""

    @with_bounds
    def __init__(self, outputs: Tensor | Sequence[Tensor], backends: Backends) -> None:
        self._single = not isinstance(outputs, list | tuple)
        results: list[Any] = list(outputs) if isinstance(outputs, list | tuple) else [outputs]
        if not results or any(each is None for each in results):
            raise MissingArgument("outputs is missing; it must hold graph tensors")
        if not all(isinstance(each, Tensor) for each in results):
            raise InvalidType("outputs must be graph tensors; start from input() or constant()")
        tensors = graph.ordered(results)
        inputs = [tensor for tensor in tensors if tensor.op == "INPUT"]
        self._numbers = [tensor for tensor in tensors if tensor.op == "SIZE"]
        self._find_state(tensors)
        self._schedule = Schedule(
            tensors, inputs + self._numbers, results, registry.resolve(backends), True
        )
        self._inputs = {tensor.params["name"]: tensor for tensor in inputs}
        given = [extent for extent in self._schedule.memory.extents if extent.formula is None]
        self._extents = {extent.name: extent for extent in given}
        names = [tensor.params["name"] for tensor in inputs] + [extent.name for extent in given]
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise InvalidValue(f"two inputs or extents are named {twice}; names must differ")

        rules = (rule for t in tensors for rule in (t.shift, *t.guards) if rule is not None)
        self._rules = list(dict.fromkeys(rules))
        self._varying_params = [node for node in graph.computed(tensors) if node.formulas]
        self._turn = locks.Lock()
        self._idle_workspaces: list[Array] = []

    def _find_state(self, tensors: Sequence[Tensor]) -> None:
        held = {t.buffer: t.buffer.array for t in tensors if t.buffer.array is not None}
        written = {target.buffer for tensor in tensors for target in tensor.targets} & held.keys()
        self._held = list(held.values())
        self._written = arrays.Regions(held[buffer] for buffer in written)
        self._writes_state = bool(self._written)
        self._lenders = [buffer.lender for buffer in written if buffer.lender is not None]
        for buffer, array in held.items():
            elsewhere = buffer.journal is not None and buffer.journal.is_written
            if elsewhere or (self._writes_state and self._written.meet(array)):
                buffer.kind = "state"  # it changes after all, so no backend may keep a copy

    @property
    def workspace_size(self) -> int:
        """The bytes that a run needs beside its inputs and outputs, at any alignment."""
        size = self._schedule.workspace_size
        return size and size + allocation.ALIGNMENT - 1

    @property
    def placements(self) -> Sequence[Placement]:
        """For each node in order: the node, its backend, and the refusals of those before it."""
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
            if arrays.is_untyped(value) and not like.dtype.is_block:
                value = arrays.typed(name, value, like.dtype)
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
        arrays.note_write(workspace)
        return allocation.align(block)

    def _work_out(self, sizes: dict[Extent, int], frame: list[Array]) -> Array:
        """Checks what depends on the extents, and adds it to the frame. Returns every size."""
        memory = self._schedule.memory
        values = np.array([extent.symbol.value(sizes) for extent in memory.extents], np.int64)
        for rule in self._rules:
            rule.value(sizes)
        for node in self._varying_params:
            memory.params([values], node)
        frame += (np.array(x.formulas["value"].value(sizes), x.dtype.numpy) for x in self._numbers)
        return values

    def run(self, /, *, workspace: Any = None, **arguments: Any) -> Results:
        """Runs the graph once.

        Parameters
        ----------
        workspace
            A writable array or buffer of `workspace_size` bytes. By default the plan keeps its own.
        **arguments
            Each input by name, as an array of its type or as Python numbers, which are converted
            to it. Also each extent that no input's shape gives.

        Returns
        -------
        array or tuple of arrays
            As `compile` was given one tensor or several. Each is new, except that a view of an
            input, a constant or state comes back as a view. A block type gives a `Quantized`.
        """
        run = _run_with_bounds if self._extents else Plan._run
        results: Results = run(self, workspace, arguments)
        return results

    def _run(self, workspace: Any, arguments: dict[str, Any]) -> Any:
        sizes: dict[Extent, int] = {}
        for name, value in arguments.items():
            if name in self._extents:
                _set_extent(sizes, self._extents[name], views.integer(name, value), "the call")
            elif name not in self._inputs:
                known = [*self._inputs, *self._extents]
                raise InvalidValue(
                    f"the plan has no input {name}; {suggest(name, known)} "
                    "(if only a write to state needs it, list that write among the outputs)"
                )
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
            tail.append(self._work_out(sizes, frame))
        if self._writes_state:
            for lender in self._lenders:
                arrays.note_write(lender)
            with self._turn():
                results = self._schedule.run(frame, tail)
        else:
            results = self._schedule.run(frame, tail)
        if workspace is None:
            self._idle_workspaces.append(tail[0])
        return results[0] if self._single else tuple(results)


_run_with_bounds = with_bounds(Plan._run)


@overload
def compile(outputs: Tensor, backends: Backends = ...) -> Plan[Array]: ...
@overload
def compile(outputs: Sequence[Tensor], backends: Backends = ...) -> Plan[tuple[Array, ...]]: ...
def compile(outputs: Tensor | Sequence[Tensor], backends: Backends = DEFAULT_BACKENDS) -> Plan[Any]:
    """Plans a graph once, to be run many times.

    A run does what the graph's calls would do if made at once, in the order they were written.
    That includes writes whose results are not used. A write to state is left to another plan if it
    needs an input or an extent that `outputs` do not, or if a plan that uses its result was
    compiled before these nodes were made.

    Parameters
    ----------
    outputs
        The tensor, or the list of tensors, that `Plan.run` returns.
    backends
        Names, classes or instances. Each node goes to the first that supports it.

    Raises
    ------
    Unsupported
        If no backend takes a node.
    InvalidValue
        If two inputs share a name, or it cannot be told which plan a write belongs to.
    """
    return Plan(outputs, backends)
