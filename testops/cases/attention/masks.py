"""DIAG_MASK_INF, DIAG_MASK_ZERO and TOP_K_MASK cases."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

import backend
from testops.cases.rowwise import Rowwise, window
from testops.data.inputs import TILE_EDGES, chance, extent, pick, uniform
from testops.judging.carry import monotone
from testops.judging.tolerance import exact, tolerate
from testops.spec.layout import Operand, tensor
from testops.spec.params import FLOAT_TYPES, Flag, Int, Ints, Type
from testops.spec.record import Case, Record, require
from testops.spec.values import Array, Value


class DiagonalMask(Rowwise):
    params = (
        Type("type", "f32"),
        Ints("ne", (10, 10, 3, 2)),
        Int("n_past", 5),
        Flag("v", False, later=True),
        Flag("inplace", False, later=True),
    )
    variants = ({"n_past": 1}, {"n_past": 0, "v": 1}, {"n_past": 61, "v": 1, "inplace": 1})

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.name, self._function = name, function

    def inputs(self, case: Case) -> dict[str, Operand]:
        return {"x": window(case.type, case.ne, (2, 3, 2, 1) if case.v else (1, 1, 1, 1))}

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        return [self._function(x["x"], case.n_past, out=out["out"])]

    def grid(self) -> Iterator[Case]:
        yield from super().grid()
        yield from self.cases(ne=(40, 50, 3, 2), n_past=[0, 5, 39, 40, 2**30], inplace=[0, 1])

    def perf(self) -> Iterator[Case]:
        return self.cases(ne=[(512, 512, 8, 1), (4096, 1, 32, 1)], n_past=0)


class TopKMask(Record):
    name = "TOP_K_MASK"
    params = (
        Type("type", "f16"),
        Int("n_kv", 256, low=1),
        Int("n_blk", 4),  # 0: a pick is a cell
        Int("n_pick", 64),
        Int("n_top", 16),
        Int("n_extra", 3),
        Flag("score", True),
        Int("nb", 32),
        Int("nh", 1, low=1),
        Int("ns", 1, low=1),
        Flag("real", False),  # blocks of consecutive cells, and no pick that is skipped
        Flag("bcast", False),  # one row of the mask serves all
    )
    patterns = ()

    def validate(self, case: Case) -> None:
        require(case.type in FLOAT_TYPES, "type is f32, f16 or bf16")
        require(case.n_pick or not case.n_blk, "blocks need n_pick")

    def inputs(self, case: Case) -> dict[str, Operand]:
        rows = (case.nb, case.nh, case.ns)
        operands = {
            "mask": tensor(case.type, case.n_kv, *(() if case.bcast else (case.nb, 1, case.ns))),
            "top_k": tensor("i32", case.n_top, *rows),
        }
        if case.score:
            operands["score"] = tensor("f32", _choices(case), *rows)
        if case.n_blk:
            operands["blocks"] = tensor("i32", case.n_blk, case.n_pick)
        if case.n_extra:
            operands["extra"] = tensor("i32", case.n_extra, *rows)
        return operands

    def outputs(self, case: Case) -> dict[str, Operand]:
        return {"out": tensor(case.type, case.n_kv, case.nb, case.nh, case.ns)}

    def values(self, case: Case, rng: np.random.Generator) -> dict[str, Value]:
        values: dict[str, Value] = {}
        for name, operand in self.inputs(case).items():
            shape, end = operand.shape, _choices(case) if name == "top_k" else case.n_kv
            if operand.type != "i32":
                values[name] = numbers = uniform(rng, operand.type, shape)
                numbers[rng.random(shape, np.float32) < 0.25 * (not case.real)] = -np.inf
            elif case.real and name == "blocks":
                values[name] = np.arange(operand.size, dtype=np.int32).reshape(shape)
            else:
                values[name] = _draw_indices(rng, shape, end, strays=0 if case.real else 1 / 8)
        return values

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        return [backend.top_k_mask(**x, out=out["out"])]

    def grid(self) -> Iterator[Case]:
        optional = {"n_blk": [0, 4], "n_extra": [0, 3], "score": [0, 1]}
        yield from self.cases(type=["f32", "f16"], nb=5, **optional)
        yield from self.cases(type=list(FLOAT_TYPES), nb=3, nh=2, ns=3, real=[0, 1], bcast=[0, 1])

    def edges(self) -> Iterator[Case]:
        yield from self.cases(n_kv=TILE_EDGES, nb=2)
        yield from self.cases(n_top=[0, 1, 200], n_blk=[0, 1, 33], nb=[0, 2])
        yield from self.cases(n_kv=70001, n_blk=0, n_top=500, nb=2)
        yield from self.cases(nb=300, repeats=10)
        yield from self.cases(nb=2, far=["mask", "top_k", "score", "blocks", "extra", "out"])

    def perf(self) -> Iterator[Case]:
        cases = partial(self.cases, n_kv=32768, nb=[1, 512], real=1)
        yield from cases(n_pick=8192, n_top=512)
        yield from cases(n_blk=0, n_pick=32768, n_top=2048, n_extra=0, score=0)

    def random(self, rng: np.random.Generator) -> Case:
        return self.case(
            type=pick(rng, FLOAT_TYPES),
            n_kv=extent(rng, 1100),
            n_blk=extent(rng, 16) * chance(rng),
            n_pick=extent(rng, 100),
            n_top=extent(rng, 64),
            n_extra=extent(rng, 9) * chance(rng),
            **{name: extent(rng, most) for name, most in (("nb", 20), ("nh", 3), ("ns", 3))},
            **{name: chance(rng) for name in ("score", "real", "bcast")},
        )


def _choices(case: Case) -> int:
    return int(case.n_pick if case.n_blk else case.n_kv)


def _draw_indices(rng: np.random.Generator, shape: Sequence[int], end: int, strays: float) -> Array:
    """A share of them are strays, which lie out of range."""
    outside = rng.choice(np.array([-1, end, -(2**31), 2**31 - 1], np.int32), shape)
    return np.where(rng.random(shape) < strays, outside, rng.integers(0, end, shape, np.int32))


tolerate("DIAG_MASK_INF DIAG_MASK_ZERO", exact, carry=monotone)
tolerate("TOP_K_MASK", exact, carry=monotone)
