"""The order of a graph's nodes, and which of them use each buffer."""

from collections.abc import Iterable, Sequence
from operator import attrgetter

from backend import writes
from backend.buffer import Buffer
from backend.tensor import Tensor


def ordered(outputs: Iterable[Tensor]) -> list[Tensor]:
    """What the outputs need and the writes that go with them, in the order they were made."""
    return sorted(writes.needed(list(outputs)), key=attrgetter("serial"))


def computed(tensors: Iterable[Tensor]) -> list[Tensor]:
    return [tensor for tensor in tensors if tensor.is_computed]


def moves(node: Tensor) -> bool:
    """Whether a parameter, or the place of an operand, changes from run to run."""
    return bool(node.formulas) or any(tensor.shift is not None for tensor in operands(node))


def operands(node: Tensor) -> list[Tensor]:
    return [tensor for tensor in node.sources + node.outputs if tensor is not None]


def lifetimes(nodes: Sequence[Tensor], outputs: Iterable[Tensor]) -> dict[Buffer, tuple[int, int]]:
    """For each buffer that only the nodes see, the first and the last node to use it."""
    lives: dict[Buffer, tuple[int, int]] = {}
    for position, node in enumerate(nodes):
        for tensor in operands(node):
            buffer = tensor.buffer
            if buffer.kind == "temporary":
                lives[buffer] = (lives[buffer][0] if buffer in lives else position, position)
    for tensor in outputs:
        lives.pop(tensor.buffer, None)
    return lives


def transients(nodes: Sequence[Tensor], lives: dict[Buffer, tuple[int, int]]) -> set[int]:
    """The positions of the nodes whose output only the next node reads."""
    return {
        first
        for buffer, (first, last) in lives.items()
        if last == first + 1
        and not nodes[first].extra_outputs
        and all(target.buffer is not buffer for target in nodes[last].targets)
    }
