"""What a rule is given, and the table of rules."""

import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import backend
from backend import Tensor
from backend.tensor import temporary
from testops.ggml_nodes.node import Node
from testops.spec.layout import Operand
from testops.spec.params import MalformedCase, UnknownParameter
from testops.spec.values import Value


class Call:
    """A node with tensors for its operands. It notes which words and sources a rule asks for."""

    def __init__(
        self, node: Node, sources: Sequence[Tensor | None], outs: Sequence[Tensor] = ()
    ) -> None:
        self.node, self.outs, self._sources = node, tuple(outs), sources
        self.shape, self.type = node.result.shape, node.result.type
        self._words_read: set[int] = set()
        self._sources_read: set[int] = set()

    def optional(self, position: int, rank: int = 4) -> Tensor | None:
        self._sources_read.add(position)
        x = self._sources[position] if position < len(self._sources) else None
        return None if x is None else _lowered(x, rank, f"source {position}")

    def x(self, position: int = 0, rank: int = 4) -> Tensor:
        """A source, without as many of its outer axes as leaves this rank."""
        x = self.optional(position, rank)
        if x is None:
            raise MalformedCase(f"{self.node.op} lacks source {position}")
        return x

    def each(self, *ranks: int) -> list[Tensor]:
        """The first sources, at these ranks."""
        return [self.x(position, rank) for position, rank in enumerate(ranks)]

    def out(self, rank: int = 4) -> Tensor | None:
        return _lowered(self.outs[0], rank, "the result") if self.outs else None

    def target(self, rank: int) -> Tensor:
        """As `out`, for a function that takes its result's type, or its graph, only from that."""
        return self.out(rank) or temporary("VIEW", backend.dtype(self.type), self.shape[4 - rank :])

    def word(self, position: int) -> int:
        self._words_read.add(position)
        return self.node.words[position]

    def words(self, first: int, count: int) -> tuple[int, ...]:
        return tuple(self.word(position) for position in range(first, first + count))

    def real(self, position: int) -> float:
        return float(struct.unpack("f", struct.pack("i", self.word(position)))[0])

    def reals(self, names: str, first: int = 0) -> dict[str, Any]:
        return {name: self.real(first + i) for i, name in enumerate(names.split())}

    def choice[T](self, position: int, meanings: Mapping[int, T]) -> T:
        if self.word(position) not in meanings:
            raise self._unknown(f"op_params[{position}] = {self.word(position)}")
        return meanings[self.word(position)]

    def flag(self, position: int) -> bool:
        return self.choice(position, {0: False, 1: True})

    def require_all_read(self) -> None:
        for position, word in enumerate(self.node.words):
            if word and position not in self._words_read:
                raise self._unknown(f"op_params[{position}] = {word}")
        for position, x in enumerate(self.node.sources):
            if x and position not in self._sources_read:
                raise self._unknown(f"source {position}")

    def _unknown(self, what: str) -> UnknownParameter:
        return UnknownParameter(f"the meaning of {self.node.op}'s {what} is not known")


def _lowered(x: Tensor, rank: int, name: str) -> Tensor:
    dropped = x.ndim - rank
    if any(size != 1 for size in x.shape[:dropped]):
        raise MalformedCase(f"{name} has ne={list(x.shape[::-1])}; it must have {rank} axes")
    return x.reshape(x.shape[dropped:])


# Makes the contents of a source that cannot hold just any numbers.
Draw = Callable[[np.random.Generator, Operand, Node], Value]


class Rule(NamedTuple):
    build: Callable[[Call], Tensor | tuple[Tensor, ...]]
    draws: Mapping[int, Draw] = {}  # by the source's position
    # Where ggml's one result holds several outputs: each, with its offset in the result.
    parts: Callable[[Node], list[Operand]] | None = None
    in_place_word: int | None = None  # if it is set, the result lies on the first source
    max_nmse: float = 1e-7  # upstream's limit
