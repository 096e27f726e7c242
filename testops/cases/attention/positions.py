"""TIMESTEP_EMBEDDING, GET_REL_POS and ADD_REL_POS cases."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import backend
from testops.cases.drawn import Drawn
from testops.data.inputs import TILE_EDGES, chance, extent, pick
from testops.judging.carry import monotone
from testops.judging.rounding import FUNCTION, U32, magnitude
from testops.judging.tolerance import exact, tolerate
from testops.judging.trial import Trial
from testops.spec.layout import Operand, tensor
from testops.spec.params import FLOAT_TYPES, Flag, Int, Ints, Type
from testops.spec.record import Case, require
from testops.spec.values import PATTERNS, Array


class _Scalable(Drawn):
    patterns = (*PATTERNS, "scaled")


class TimestepEmbedding(_Scalable):
    name = "TIMESTEP_EMBEDDING"
    params = (
        Type("type", "f32"),
        Ints("ne_a", (2, 1, 1, 1)),
        Int("dim", 320),
        Int("max_period", 10000, low=1),
    )
    axes = ("timestep", "column")

    def validate(self, case: Case) -> None:
        require(case.type == "f32" and case.ne_a[1:] == (1, 1, 1), "timesteps are a vector of f32")

    def inputs(self, case: Case) -> dict[str, Operand]:
        return {"timesteps": tensor("f32", case.ne_a[0])}

    def outputs(self, case: Case) -> dict[str, Operand]:
        return {"out": tensor("f32", case.dim, case.ne_a[0])}

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        timesteps = x["timesteps"]
        return [backend.timestep_embedding(timesteps, case.dim, case.max_period, out=out["out"])]

    def grid(self) -> Iterator[Case]:
        yield from self.cases(ne_a=_steps(2, 65), dim=[7, 256, 320], max_period=[1, 1000, 10000])
        yield from self.cases(ne_a=_steps(9), pattern="scaled", value=1000)  # a real schedule

    def edges(self) -> Iterator[Case]:
        yield from self.cases(ne_a=_steps(3), dim=[0, *TILE_EDGES, 4097])
        yield from self.cases(ne_a=_steps(0, 65537), dim=3)
        yield from self.cases(ne_a=_steps(5), pattern=list(self.patterns))
        yield from self.cases(far="out")

    def perf(self) -> Iterator[Case]:
        return self.cases(ne_a=_steps(2, 1024), dim=320)

    def random(self, rng: np.random.Generator) -> Case:
        sizes = {"ne_a": (extent(rng, 70), 1, 1, 1), "dim": extent(rng, 1100)}
        period, reach = extent(rng, 10**6), extent(rng, 1000)
        return self.case(**sizes, max_period=period, pattern="scaled", value=reach)


class GetRelPos(_Scalable):
    name = "GET_REL_POS"
    params = (Type("type", "f16"), Int("width", 64), Int("side", 14, low=1))
    axes = ("query", "key", "column")

    def validate(self, case: Case) -> None:
        require(case.type in FLOAT_TYPES, "type is f32, f16 or bf16")

    def inputs(self, case: Case) -> dict[str, Operand]:
        return {"table": tensor(case.type, case.width, 2 * case.side - 1)}

    def outputs(self, case: Case) -> dict[str, Operand]:
        return {"out": tensor(case.type, case.width, case.side, case.side)}

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        return [backend.get_rel_pos(x["table"], out=out["out"])]

    def grid(self) -> Iterator[Case]:
        return self.cases(type=list(FLOAT_TYPES), width=[7, 64], side=[1, 2, 14, 40])

    def edges(self) -> Iterator[Case]:
        yield from self.cases(width=[0, *TILE_EDGES], side=3)
        yield from self.cases(side=2, far=["table", "out"])

    def perf(self) -> Iterator[Case]:
        return self.cases(side=[14, 64])

    def random(self, rng: np.random.Generator) -> Case:
        return self.case(type=pick(rng, FLOAT_TYPES), width=extent(rng, 130), side=extent(rng, 40))


class AddRelPos(_Scalable):
    name = "ADD_REL_POS"
    params = (Ints("ne_p", (14, 14, 14, 3)), Flag("inplace", False))  # of pw and ph
    axes = ("batch", "query", "key")

    def inputs(self, case: Case) -> dict[str, Operand]:
        side, width, height, batches = case.ne_p
        terms = tensor("f32", *case.ne_p)
        return {"x": tensor("f32", side * side, width * height, batches), "pw": terms, "ph": terms}

    def outputs(self, case: Case) -> dict[str, Operand]:
        x = self.inputs(case)["x"]
        return {"out": x.sharing("x") if case.inplace else x}

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        return [backend.add_rel_pos(**x, out=out["out"])]

    def grid(self) -> Iterator[Case]:
        return self.cases(ne_p=[(14, 14, 14, 3), (5, 3, 2, 7), (64, 3, 2, 1)], inplace=[0, 1])

    def edges(self) -> Iterator[Case]:
        yield from self.cases(ne_p=[(side, 2, 1, 2) for side in (0, *TILE_EDGES) if side < 70])
        yield from self.cases(ne_p=(9, 2, 3, 2), pattern=list(self.patterns))
        yield from self.cases(ne_p=(3, 2, 1, 2), far=["x", "pw", "ph", "out"])

    def perf(self) -> Iterator[Case]:
        return self.cases(ne_p=[(14, 14, 14, 300), (64, 64, 64, 1)])

    def random(self, rng: np.random.Generator) -> Case:
        sizes = [extent(rng, most) for most in (40, 9, 9, 4)]
        return self.case(ne_p=sizes, inplace=chance(rng))


def _steps(*counts: int) -> list[tuple[int, ...]]:
    return [(count, 1, 1, 1) for count in counts]


def _embedding_bound(trial: Trial) -> Array:
    """An angle is an f32, from the exponential of a rounded exponent."""
    half, odd = divmod(trial.params["dim"], 2)
    exponents = math.log(trial.params["max_period"]) * np.arange(half) / max(half, 1)
    slips = np.exp(-exponents) * (FUNCTION + 4 * U32 * exponents)
    errors = magnitude(trial.inputs["timesteps"], np.float64)[:, None] * slips + FUNCTION
    return np.hstack([errors, errors, np.zeros((len(errors), odd))])


def _sum_bound(trial: Trial) -> Array:
    """The first of the two additions, whichever that is."""
    return U32 * trial.reference(**{name: magnitude(x) for name, x in trial.inputs.items()})[0]


tolerate("TIMESTEP_EMBEDDING", _embedding_bound)
tolerate("GET_REL_POS", exact, carry=monotone)
tolerate("ADD_REL_POS", _sum_bound, carry=monotone)
