"""What a backend is: a name, `supports_op` and `compute`, and optionally `prepare`."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from backend import arrays
from backend.buffer import Buffer
from backend.extents import Extent
from backend.quantized import Array, Data
from backend.tensor import Tensor


@dataclass(frozen=True)
class Refusal:
    """A falsy answer from `supports_op` that says why."""

    reason: str

    def __bool__(self) -> bool:
        return False

    def __str__(self) -> str:
        return self.reason


class Backend(Protocol):
    """What `compile` and `using` need of a backend. It may also have `prepare`: see `Run`."""

    @property
    def name(self) -> str: ...

    def supports_op(self, node: Tensor) -> bool | Refusal:
        """Whether it can compute the node, judged without data."""

    def compute(self, node: Tensor, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        """Fills `outputs`. Each operand is an array or a `Quantized`; an absent input is None."""


# The memory of one call of a plan: its inputs, its results, then perhaps its workspace and the
# values of its extents, as int64. Read it through `Run.array`.
type Frame = list[Array]
type Program = Callable[[Frame], None]


@dataclass(slots=True)
class FrameMap:
    """Where a plan's buffers lie in a frame. Constants and state lie in their own arrays."""

    places: dict[Buffer, tuple[int, int]]  # slot, and byte offset from that array's start
    extents: dict[Extent, int]  # position in the frame's last array
    scratch: tuple[int, int] | None  # the place of the scratch memory, if the plan lends any

    def sizes(self, frame: Frame) -> dict[Extent, int]:
        return dict(zip(self.extents, frame[-1].tolist(), strict=True))

    def params(self, frame: Frame, node: Tensor) -> dict[str, Any]:
        """A node's parameters in this call. One that computes nothing keeps those of the bound."""
        sizes = self.sizes(frame)
        if any(type(size) is Extent and not sizes[size] for size in node.shape):
            return dict(node.params)
        return {**node.params, **{name: each.value(sizes) for name, each in node.formulas.items()}}

    def array(self, frame: Frame, tensor: Tensor) -> Data:
        buffer = tensor.buffer
        if buffer.array is None:
            slot, offset = self.places[buffer]
            owner = frame[slot]
        else:
            owner, offset = buffer.array, 0
        if buffer.unpacker:
            return buffer.unpacker(owner)
        shape = tuple(
            int(frame[-1][self.extents[n]]) if isinstance(n, Extent) else n for n in tensor.shape
        )
        if tensor.shift is not None:
            offset += tensor.shift.value(self.sizes(frame))
        like = arrays.Layout(tensor.dtype, shape, tensor.strides)
        return arrays.view(owner, offset + tensor.offset, like)


@dataclass(slots=True)
class Run:
    """Consecutive nodes on one backend, as given to its optional `prepare(run) -> Program`.

    `prepare` is called once and may upload or repack constants. The program that it returns is
    called with a frame for each run of the plan, perhaps by several threads at once. It must
    leave every buffer that is not `private` up to date in host memory.
    """

    nodes: Sequence[Tensor]
    memory: FrameMap
    start: int  # the first node's position in the plan
    lives: Mapping[Buffer, tuple[int, int]]
    transients: set[int]

    def array(self, frame: Frame, tensor: Tensor) -> Data:
        """A tensor's host memory, with this call's sizes. A constant needs no frame: pass []."""
        return self.memory.array(frame, tensor)

    def private(self, tensor: Tensor) -> bool:
        """Whether nothing outside this run reads or writes the tensor's buffer."""
        first, last = self.lives.get(tensor.buffer, (-1, -1))
        return self.start <= first and last < self.start + len(self.nodes)

    def transient(self, position: int) -> bool:
        """Whether only the next node of this run reads the output of the node at `position`."""
        return position + 1 < len(self.nodes) and self.start + position in self.transients


def prepare(backend: Backend, run: Run) -> Program:
    """The backend's own program for a run, or else one that calls `compute` node by node."""
    if hasattr(backend, "prepare"):
        program: Program = backend.prepare(run)
        return program
    return interpreter(backend, run)


def interpreter(backend: Backend, run: Run) -> Program:
    def interpret(frame: Frame) -> None:
        for node in run.nodes:
            inputs = [None if x is None else run.array(frame, x) for x in node.sources]
            outputs = [run.array(frame, y) for y in node.outputs]
            if node.formulas:
                node = copy.copy(node)
                node.params = run.memory.params(frame, node)
            backend.compute(node, inputs, outputs)

    return interpret
