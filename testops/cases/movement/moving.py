"""What the cases of the ops that only rearrange elements share."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import backend
from testops.cases.drawn import Drawn
from testops.cases.indexing.common import EACH_SIZE, LAYOUTS, VIEWS, laid_out, layout_param
from testops.data.inputs import extent, pick
from testops.spec.layout import Operand
from testops.spec.params import FLOAT_TYPES, PLAIN_TYPES
from testops.spec.record import Case, require
from testops.spec.values import PATTERNS

# Ours, for the first input and the output.
LAYOUT_PARAMS = (layout_param("layout"), layout_param("layout_out"))
TYPES = [*FLOAT_TYPES, "f64", "i8", "i16", "i32", "i64", "u8", "bool"]


class Moving(Drawn):
    """A record gives shapes and one call. Its first `samples` meet every type and layout."""

    patterns: tuple[str, ...] = (*PATTERNS, "nan")
    type_name = "type"  # the parameter that holds the type
    types: Sequence[str] = TYPES
    sizes: Sequence[str] = EACH_SIZE  # a type of each size, among `types`

    @abstractmethod
    def sources(self, case: Case) -> dict[str, Operand]:
        """The inputs in upstream's layouts."""

    @abstractmethod
    def shape(self, case: Case, *sources: Operand) -> Sequence[int]:
        """Of the output, in NumPy's order."""

    @abstractmethod
    def apply(self, case: Case, out: Any, *sources: backend.Tensor) -> backend.Tensor:
        """Makes the node."""

    @abstractmethod
    def samples(self) -> Iterator[Case]:
        """Ordinary cases in f32. The first is small, and has more than one row."""

    @abstractmethod
    def drawn(self, rng: np.random.Generator) -> dict[str, Any]:
        """Random parameters, but for the type and our layouts."""

    def type_of(self, case: Case) -> str:
        return str(case.params[self.type_name])

    def validate(self, case: Case) -> None:
        require(self.type_of(case) in PLAIN_TYPES, "the type has no blocks")

    def inputs(self, case: Case) -> dict[str, Operand]:
        operands = self.sources(case)
        if case.layout != "dense":
            name, first = next(iter(operands.items()))
            operands[name] = laid_out(first.type, first.shape, case.layout)
        return operands

    def outputs(self, case: Case) -> dict[str, Operand]:
        if case.params.get("inplace"):
            return {"out": self.inputs(case)["x"].sharing("x")}
        shape = self.shape(case, *self.sources(case).values())
        return {"out": laid_out(self.type_of(case), shape, case.layout_out)}

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        return [self.apply(case, out["out"], *x.values())]

    def grid(self) -> Iterator[Case]:
        first, *others = self.samples()
        yield from (first.replace(**{self.type_name: type}) for type in self.types)
        for type in self.sizes:
            typed = first.replace(**{self.type_name: type})
            yield from (typed.replace(**{p.name: v}) for p in LAYOUT_PARAMS for v in VIEWS)
        yield first.replace(pattern="nan")
        yield from (first.replace(far=name) for name in (*self.inputs(first), "out"))
        yield from others

    def random(self, rng: np.random.Generator) -> Case:
        layouts = {p.name: pick(rng, ["dense"] * 4 + LAYOUTS) for p in LAYOUT_PARAMS}
        type = pick(rng, ["f32"] * len(self.types) + list(self.types))
        return self.case(**{self.type_name: type}, **layouts, **self.drawn(rng))


def random_extents(rng: np.random.Generator) -> tuple[int, ...]:
    return (extent(rng, 300), extent(rng, 70), extent(rng, 4), extent(rng, 3))
