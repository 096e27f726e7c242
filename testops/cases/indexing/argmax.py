"""ARGMAX cases: ggml's, and aclnnArgMax's other ranks, axes and types."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

import backend
from testops.cases.indexing import common as indexing
from testops.cases.indexing.common import (
    EACH_SIZE,
    INDEX_TYPES,
    LAYOUTS,
    VIEWS,
    laid_out,
    layout_param,
)
from testops.data.inputs import TILE_EDGES, chance, pick
from testops.judging.carry import choice
from testops.judging.tolerance import exact, tolerate
from testops.judging.trial import Trial
from testops.spec.layout import Operand
from testops.spec.params import Flag, Int, Ints, Type
from testops.spec.record import Case, Record, require
from testops.spec.values import Array, Value

TYPES = ["f64", "f32", "f16", "bf16", "i8", "i16", "i32", "i64", "u8", "u16"]


class Argmax(Record):
    name = "ARGMAX"
    params = (
        Type("type", "f32"),
        Ints("ne", (10, 100, 1, 1), ragged=True),
        # The rest are ours.
        Int("axis", -1, later=True, low=-8, high=7),  # as NumPy counts: -1 is ne[0]
        Flag("flat", False, later=True),  # over all the axes
        Flag("keepdims", False, later=True),
        Type("type_idx", "i32", later=True),
        layout_param("layout"),
        layout_param("layout_out"),
    )
    patterns = indexing.ORDER_PATTERNS

    def validate(self, case: Case) -> None:
        require(case.type in TYPES, f"type is one of {', '.join(TYPES)}")
        indexing.require_index_type("type_idx", case.type_idx)
        indexing.require_axis(case.axis, max(len(case.ne), 1))
        whole = (case.axis, case.layout, case.far) == (-1, "dense", "")
        require(whole or not case.flat, "flat excludes axis, layout and far")
        outer, length = _searches(case)
        require(length or 0 in outer, "the axis to search is not empty")

    def inputs(self, case: Case) -> dict[str, Operand]:
        return {"x": laid_out(case.type, case.ne[::-1], case.layout)}

    def outputs(self, case: Case) -> dict[str, Operand]:
        return {"out": laid_out(case.type_idx, _searches(case)[0], case.layout_out)}

    def values(self, case: Case, rng: np.random.Generator) -> dict[str, Value]:
        outer, length = _searches(case)
        rows = indexing.contenders(
            rng, case.type, math.prod(outer), length, case.pattern, case.value
        )
        x = np.moveaxis(rows.reshape(*outer, length), -1, case.axis)
        return {"x": x.reshape(case.ne[::-1])}

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        target = out["out"]
        if case.keepdims and case.ne:
            target = np.expand_dims(target, tuple(range(len(case.ne))) if case.flat else case.axis)
        axis = None if case.flat else case.axis
        return [backend.argmax(x["x"], axis, keepdims=case.keepdims, out=target)]

    def grid(self) -> Iterator[Case]:
        matrices = [(32, 1), (32, 513), (100, 10), (1024, 10), (1024, 12), (2000, 10), (5438, 3)]
        yield from self.cases(ne=[(*ne, 1, 1) for ne in matrices])
        yield from self.cases(type=TYPES, ne=(37, 70, 5), axis=[0, 1, -1], type_idx=INDEX_TYPES)
        yield from self.cases(type=TYPES, ne=(37, 70, 5), axis=[0, 1, -1], layout=VIEWS)
        yield from self.cases(
            ne=(37, 70, 5), axis=[0, 1, -1], layout_out=VIEWS, type_idx=INDEX_TYPES, keepdims=1
        )
        for rank in range(9):
            ne = (5, 3, 4, 2, 1, 3, 2, 3)[:rank]
            yield from self.cases(ne=ne, axis=range(-1, max(rank, 1)), keepdims=[0, 1])
            yield from self.cases(ne=ne, flat=1, keepdims=[0, 1], type_idx="i64")

    def edges(self) -> Iterator[Case]:
        # NaN, -inf, negatives and ties: along rows, across them, and where no axis is dense.
        hard = partial(self.cases, type=TYPES, pattern=indexing.HARD_PATTERNS)
        yield from hard(ne=(300, 67), axis=[0, -1])
        yield from hard(type=EACH_SIZE, ne=(11, 900))  # short rows, in several batches
        yield from self.cases(type=TYPES, ne=(9000, 24), layout="spaced", pattern="special")
        yield from self.cases(ne=[(3, 1), (1, 3)], pattern=["nan", "masked", "constant"])
        # The maximum at every position, on both sides of each vector, block and batch.
        sizes = [*TILE_EDGES, 511, 513, 1023, 1025]
        squares = [(size, size + 1) for size in sizes]
        yield from self.cases(type=EACH_SIZE, ne=squares, axis=[0, -1], pattern="peak")
        # Positions past what the element's own size counts; more rows than a GPU grid holds.
        yield from self.cases(
            type=["i8", "u16", "bf16"], ne=[(3, 65537), (65537, 3)], axis=[0, -1], pattern="peak"
        )
        # Rows that threads share: a tie between two shares goes to the first.
        shared = partial(self.cases, type=EACH_SIZE, repeats=10)
        patterns = ["uniform", "constant", "peak", "nan", "masked"]
        yield from shared(ne=[(131071, 1), (300001, 2)], pattern=patterns)
        yield from shared(ne=(70, 4099), axis=0, pattern=patterns)
        yield from self.cases(ne=[(5, 0), (0, 0), (3, 0, 2)])
        yield from self.cases(type=["i8", "f32"], ne=(70, 3, 2), axis=[0, -1], far=["x", "out"])

    def perf(self) -> Iterator[Case]:
        yield from self.cases(type=["f32", "f16"], ne=(151936, 32), type_idx="i64")
        yield self.case(ne=(2048, 2048), axis=0, type_idx="i64")

    def random(self, rng: np.random.Generator) -> Case:
        rank = pick(rng, (0, 1, 1, 2, 2, 2, 3, 3, 4, 5, 6, 7, 8))
        along = {"axis": rng.integers(-max(rank, 1), max(rank, 1)), "layout": pick(rng, LAYOUTS)}
        return self.case(
            type=pick(rng, TYPES),
            ne=indexing.random_shape(rng, rank, pick(rng, (2000, 400_000))),
            **({"flat": True} if chance(rng, 0.1) else along),
            keepdims=chance(rng),
            type_idx=pick(rng, INDEX_TYPES),
            layout_out=pick(rng, LAYOUTS),
            pattern=pick(rng, self.patterns) if chance(rng, 0.7) else "uniform",
        )


def _searches(case: Case) -> tuple[list[int], int]:
    """The shape of the result without keepdims, and the length of each search."""
    shape = [math.prod(case.ne)] if case.flat or not case.ne else list(case.ne[::-1])
    length = shape.pop(case.axis)
    return shape, length


def _excused(trial: Trial, actual: tuple[Array, ...]) -> tuple[Array, ...] | None:
    """Other backends may give any of the maxima, and any position in a row that holds NaN."""
    if trial.strict:
        return None
    rows = trial.inputs["x"]
    inside = (actual[0] >= 0) & (actual[0] < rows.shape[-1])
    best, given = (
        np.take_along_axis(rows, positions[..., None], -1)[..., 0]
        for positions in (trial.expected[0], np.where(inside, actual[0], 0))
    )
    return (inside & ((given == best) | (best != best)),)


tolerate("ARGMAX", exact, excused=_excused, carry=choice)
