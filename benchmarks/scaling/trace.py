"""Reads the times that the core records. csrc/runtime/trace.h describes the file."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Self

PRODUCTS = "MUL_MAT", "MUL_MAT_ID"


@dataclass(frozen=True)
class Operand:
    type: str
    size: int  # in bytes
    shape: tuple[int, ...]  # innermost axis first

    @classmethod
    def parse(cls, text: str) -> Self:
        kind, size, shape = text.split(":")
        return cls(kind, int(size), tuple(map(int, shape.split("x"))))

    def __str__(self) -> str:
        return f"{self.type} {'x'.join(map(str, self.shape))}"


@dataclass(frozen=True)
class Node:
    op: str
    output: Operand
    sources: tuple[Operand, ...]

    @property
    def weight_bytes(self) -> int:
        """Of a mixture of experts, at most one expert's for each row of the output."""
        if self.op not in PRODUCTS:
            return 0
        weights = self.sources[0]
        matrices = prod(weights.shape[2:])
        return weights.size * min(matrices, prod(self.output.shape[1:])) // matrices

    def label(self, shapes: bool) -> str:
        if self.op in PRODUCTS:
            return f"{self.op} {self.sources[0] if shapes else self.sources[0].type}"
        return f"{self.op} {self.output}" if shapes else self.op


@dataclass
class Step:
    """A node, or several that were fused. Times are in nanoseconds."""

    nodes: list[Node] = field(default_factory=list)
    serial: int = 0
    jobs: list[list[int]] = field(default_factory=list)  # each one's pieces, or its whole time

    @property
    def time(self) -> int:
        return self.serial + sum(map(sum, self.jobs))

    def label(self, shapes: bool) -> str:
        """A product's shape tells its part in a layer; in a fused step the first other's does."""
        names = [
            node.label(shapes and (node.op in PRODUCTS or node is self.nodes[0]))
            for node in self.nodes
        ]
        counts = {name: names.count(name) for name in names}
        return " + ".join(name if n == 1 else f"{n} {name}" for name, n in counts.items())


def read_steps(lines: Iterable[str]) -> list[Step]:
    steps: list[Step] = []
    pieces: list[int] = []
    for event, *words in map(str.split, lines):
        if event == "run":
            continue
        if event == "node":
            output, *sources = map(Operand.parse, words[1:])
            steps[-1].nodes.append(Node(words[0], output, tuple(sources)))
            continue
        if not steps or steps[-1].nodes:
            steps.append(Step())
        time = int(words[0])
        if event == "serial":
            steps[-1].serial += time
        elif event == "piece":
            pieces.append(time)
        else:
            steps[-1].jobs.append(pieces or [time])
            pieces = []
    return steps


def least_disturbed(repeats: Sequence[list[Step]]) -> list[Step]:
    """The least time that each piece took, over runs of the same work."""
    return [
        Step(
            same[0].nodes,
            min(step.serial for step in same),
            [
                [min(times) for times in zip(*job, strict=True)]
                for job in zip(*(step.jobs for step in same), strict=True)
            ],
        )
        for same in zip(*repeats, strict=True)
    ]
