"""What the ops that map a float tensor row by row have in common."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np

import backend
from testops.data.inputs import TILE_EDGES, cast, chance, draw, extent, pick
from testops.spec.layout import Operand, tensor
from testops.spec.params import FLOAT_TYPES
from testops.spec.record import Case, Record, require
from testops.spec.values import PATTERNS, Array, Value

TYPES = list(FLOAT_TYPES)


def _limits(operand: Operand) -> Any:
    return ml_dtypes.finfo(backend.dtype(operand.type).numpy)  # type: ignore[no-untyped-call]


def _any_size(rng: np.random.Generator, operand: Operand) -> Array:
    """Either sign, and sizes spread evenly over the exponents of the type's normal numbers."""
    limits = _limits(operand)
    sizes = np.exp2(rng.uniform(limits.minexp, limits.maxexp, operand.shape))
    return np.asarray(sizes * rng.choice((-1, 1), operand.shape))


def _special(rng: np.random.Generator, operand: Operand) -> Array:
    """Infinities, zeros, the type's ends, halves, and where exponentials and roundings turn."""
    limits = _limits(operand)
    sizes = [np.inf, 0, limits.max, limits.tiny, 0.5 - 2**-25, 0.5, 1, 1.5, 2.5, 3, 88.5, 2**23 + 1]
    return np.asarray(
        rng.choice(np.array(sizes, float), operand.shape) * rng.choice((-1, 1), operand.shape)
    )


# For a record to list among its `patterns`.
OWN_PATTERNS = {"any_size": _any_size, "special": _special}


class Rowwise(Record):
    """Its cases are its `variants` of the other parameters, over shapes, types and patterns."""

    patterns: tuple[str, ...] = (*PATTERNS, "scaled", "nan")
    extents = "ne"  # the parameter that holds the shape
    reach = 1.0  # of the uniform pattern, as upstream
    variants: Sequence[Mapping[str, Any]] = ({},)  # the first is the plainest

    def validate(self, case: Case) -> None:
        require(case.type in TYPES, "type is f32, f16 or bf16")

    @abstractmethod
    def inputs(self, case: Case) -> dict[str, Operand]:
        """The first one has the output's shape."""

    def outputs(self, case: Case) -> dict[str, Operand]:
        name, first = next(iter(self.inputs(case).items()))
        if case.params.get("inplace"):
            return {"out": first.sharing(name)}
        return {"out": tensor(case.type, *first.shape[::-1])}

    def values(self, case: Case, rng: np.random.Generator) -> dict[str, Value]:
        return {name: self.draw(case, rng, operand) for name, operand in self.inputs(case).items()}

    def draw(self, case: Case, rng: np.random.Generator, operand: Operand) -> Value:
        if case.pattern in OWN_PATTERNS:
            return cast(OWN_PATTERNS[case.pattern](rng, operand), operand.type)
        size = self.reach if case.pattern == "uniform" else 1
        return draw(rng, operand, case.pattern, case.value, size)

    def shaped(self, shapes: Sequence[tuple[int, ...]], **choices: Any) -> Iterator[Case]:
        return self.cases(**{self.extents: list(shapes), **choices})

    def grid(self) -> Iterator[Case]:
        for variant in self.variants:
            yield from self.shaped([(64, 6, 4, 3), (1026, 5, 2, 3)], type=TYPES, **variant)

    def edges(self) -> Iterator[Case]:
        plain = self.variants[0]
        yield from self.shaped([(n, 3, 1, 1) for n in (0, *TILE_EDGES)], type=TYPES, **plain)
        yield from self.shaped([(70, 9, 1, 1)], type=TYPES, pattern=list(self.patterns), **plain)
        yield from self.shaped([(2000, 2, 1, 1)], type=TYPES, pattern="scaled", value=8, **plain)
        yield from self.shaped(
            [(4100, 2, 1, 1)], type=TYPES, pattern="constant", value=300, **plain
        )
        yield from self.shaped([(4, 65537, 1, 1), (2, 1, 65537, 1), (100002, 1, 1, 1)], **plain)
        yield from self.shaped([(514, 130, 1, 1)], repeats=10, **plain)
        for case in self.shaped([(34, 3, 2, 1)], **plain):
            yield case.replace(far=next(iter(self.inputs(case))))
            if self.outputs(case)["out"].size > 1:
                yield case.replace(far="out")

    def perf(self) -> Iterator[Case]:
        return self.shaped([(4096, 512, 1, 1), (4096, 1, 1, 1)], **self.variants[0])

    def random(self, rng: np.random.Generator) -> Case:
        shape = (extent(rng, 1100), extent(rng, 20), extent(rng, 3), extent(rng, 3))
        (case,) = self.shaped(
            [shape],
            type=pick(rng, TYPES),
            pattern=pick(rng, self.patterns) if chance(rng) else "uniform",
            **pick(rng, self.variants),
        )
        return case


def window(type: str, ne: Sequence[int], stretch: Sequence[int]) -> Operand:
    """A view of `ne` at the start of a tensor that is `stretch` times as large along each axis."""
    return tensor(type, *(n * times for n, times in zip(ne, stretch, strict=True))).view(ne)


def strided(case: Case, ne: Sequence[int]) -> Operand:
    """The operand of a case with upstream's flag `v`, which makes it a window on every axis."""
    return window(case.type, ne, (3, 2, 5, 4) if case.v else (1, 1, 1, 1))
