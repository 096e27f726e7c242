"""ARGSORT and TOP_K cases."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import backend
from testops.cases.indexing import common as indexing
from testops.cases.indexing.common import INDEX_TYPES, LAYOUTS, VIEWS, laid_out, layout_param
from testops.data.inputs import cast, chance, extent, pick
from testops.judging.carry import choice
from testops.judging.tolerance import exact, tolerate
from testops.judging.trial import Trial
from testops.spec.layout import Operand
from testops.spec.params import Flag, Int, Ints, Param, Type
from testops.spec.record import Case, Record, require
from testops.spec.values import Array, Value

TYPES = ["f32", "f16", "bf16", "i32"]
_OURS = (Type("type_idx", "i32", later=True), layout_param("layout"), layout_param("layout_out"))
_HARD = ["ties", "nan", "negative", "masked", "close", "special", "constant"]


def _rows(*shapes: tuple[int, int]) -> list[tuple[int, ...]]:
    return [(*shape, 1, 1) for shape in shapes]


class Argsort(Record):
    name = "ARGSORT"
    params: tuple[Param, ...] = (
        Type("type", "f32"),
        Ints("ne", (16, 10, 10, 10)),
        Flag("order", False),
        *_OURS,
    )
    patterns = indexing.ORDER_PATTERNS

    def validate(self, case: Case) -> None:
        require(case.type in TYPES, f"type is one of {', '.join(TYPES)}")
        indexing.require_index_type("type_idx", case.type_idx)

    def inputs(self, case: Case) -> dict[str, Operand]:
        return {"x": laid_out(case.type, case.ne[::-1], case.layout)}

    def outputs(self, case: Case) -> dict[str, Operand]:
        shape = (*case.ne[:0:-1], case.params.get("k", case.ne[0]))
        return {"out": laid_out(case.type_idx, shape, case.layout_out)}

    def values(self, case: Case, rng: np.random.Generator) -> dict[str, Value]:
        rows, length = math.prod(case.ne[1:]), case.ne[0]
        if case.pattern != "uniform":
            x = indexing.contenders(rng, case.type, rows, length, case.pattern, case.value)
        else:  # as upstream: each row counts, shuffled, and with ties it counts slowly
            equals = min(max(case.k // 2, 1), 10) if case.params.get("ties") else 1
            counting = cast(np.arange(length) // equals, case.type)
            x = rng.permuted(np.broadcast_to(counting, (rows, length)), axis=1)
        return {"x": x.reshape(case.ne[::-1])}

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        return [backend.argsort(x["x"], descending=case.order, out=out["out"])]

    def variants(self, length: int) -> dict[str, Any]:
        return {"order": [0, 1]}

    def over(self, shapes: list[tuple[int, ...]], **choices: Any) -> Iterator[Case]:
        for ne in shapes:
            yield from self.cases(ne=ne, **self.variants(ne[0]), **choices)

    def grid(self) -> Iterator[Case]:
        yield from self.over([(60, 5, 4, 3)], type=TYPES, type_idx=INDEX_TYPES, pattern="large")
        for name in ("layout", "layout_out"):
            yield from self.over([(37, 5, 4, 3)], **{name: VIEWS})
        yield from self.over([(n, 7, 1, 2) for n in (8, 32, 128, 256, 512)])

    def edges(self) -> Iterator[Case]:
        yield from self.over(_rows((70, 20), (1100, 6)), pattern=_HARD)
        yield from self.over(_rows((700, 9)), type=TYPES[1:], pattern="special")
        lengths = (0, 1, 2, 3, 15, 17, 65, 97, 129, 193, 384, 385, 1025, 4095, 4097)
        yield from self.over([(n, 3, 1, 1) for n in lengths])
        yield from self.over(_rows((2, 65537)))  # more rows than a GPU's grid holds
        # A row that threads share.
        yield from self.over(_rows((100_003, 1)), pattern=["large", "ties"])
        yield from self.over([(34, 3, 2, 1)], far=["x", "out"])

    def perf(self) -> Iterator[Case]:
        shapes = _rows((8, 512), (128, 1), (128, 512), (512, 512), (151936, 1), (65000, 16))
        return self.cases(ne=shapes, order=1, pattern="large")

    def random(self, rng: np.random.Generator) -> Case:
        length = extent(rng, pick(rng, (600, 600, 150_000)))
        own = {name: pick(rng, values) for name, values in self.variants(length).items()}
        return self.case(
            type=pick(rng, TYPES) if chance(rng) else "f32",
            ne=(length, extent(rng, min(150_000 // length, 40)), extent(rng, 2), extent(rng, 2)),
            type_idx=pick(rng, INDEX_TYPES),
            layout=pick(rng, LAYOUTS) if chance(rng) else "dense",
            layout_out=pick(rng, LAYOUTS) if chance(rng) else "dense",
            pattern=pick(rng, ("uniform", *self.patterns)),
            **own,
        )


class TopK(Argsort):
    name = "TOP_K"
    params = (*Argsort.params[:2], Int("k", 4), Flag("ties", False), *_OURS)

    def validate(self, case: Case) -> None:
        super().validate(case)
        require(case.k <= case.ne[0], "k is at most ne[0]")

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        return [backend.top_k(x["x"], case.k, out=out["out"])]

    def variants(self, length: int) -> dict[str, Any]:
        return {"k": sorted({min(length, 1 + length % 9), length // 7 if length > 600 else length})}

    def edges(self) -> Iterator[Case]:
        yield from super().edges()
        yield from self.cases(ne=_rows((300, 3), (70_001, 1)), k=[0, 20, 299], ties=1)

    def perf(self) -> Iterator[Case]:
        yield from self.cases(ne=_rows((256, 1), (256, 512)), k=8, pattern="large")
        yield from self.cases(ne=_rows((151936, 1), (151936, 8)), k=40, pattern="large")
        yield self.case(ne=(33024, 4, 1, 1), k=2048, pattern="large")


def _excused(trial: Trial, actual: tuple[Array, ...]) -> tuple[Array, ...] | None:
    """Other backends may give any distinct positions that hold the right values: for TOP_K in any
    order, and in a row with NaN any at all."""
    if trial.strict:
        return None
    x, (positions,) = trial.inputs["x"], actual
    inside = (positions >= 0) & (positions < x.shape[-1])
    wanted, given = (
        np.take_along_axis(x, at, -1).astype(np.float64)
        for at in (trial.expected[0], np.where(inside, positions, 0))
    )
    ranked = np.sort(positions)
    distinct = (ranked[..., 1:] != ranked[..., :-1]).all(-1, keepdims=True)
    right = given == wanted
    if trial.node.op == "TOP_K":
        right = (np.sort(given) == wanted[..., ::-1]).all(-1, keepdims=True)
    return (inside & distinct & (right | (x != x).any(-1, keepdims=True)),)


tolerate("ARGSORT TOP_K", exact, excused=_excused, carry=choice)
