"""OUT_PROD cases."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

import backend
from testops.cases.drawn import Drawn
from testops.cases.products.bound import not_finite, product_bound
from testops.cases.products.mul_mat import batches, require_factors
from testops.cases.products.mul_mat_grid import WEIGHT_TYPES
from testops.data.inputs import TILE_EDGES, chance, extent, pick
from testops.judging.carry import bilinear
from testops.judging.tolerance import tolerate
from testops.judging.trial import Trial
from testops.spec.layout import Operand, tensor
from testops.spec.params import FLOAT_TYPES, Flag, Int, Ints, Type
from testops.spec.record import Case, Work
from testops.spec.values import PATTERNS, Array


class OutProd(Drawn):
    name = "OUT_PROD"
    params = (
        Type("type_a", "f32"),
        Type("type_b", "f32"),
        Int("m", 32),
        Int("n", 32),
        Int("k", 32),
        Ints("bs", (1, 1), low=1),
        Ints("nr", (1, 1), low=1),
        Flag("trans_b", False),
    )

    def validate(self, case: Case) -> None:
        require_factors(case)

    def inputs(self, case: Case) -> dict[str, Operand]:
        b = tensor(case.type_b, case.n, case.k, *batches(case))
        if case.trans_b:
            b = tensor(case.type_b, case.k, case.n, *batches(case)).permute((1, 0, 2, 3))
        return {"a": tensor(case.type_a, case.m, case.k, *case.bs), "b": b}

    def outputs(self, case: Case) -> dict[str, Operand]:
        return {"out": tensor("f32", case.m, case.n, *batches(case))}

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        return [backend.out_prod(x["a"], x["b"], out=out["out"])]

    def work(self, case: Case) -> Work:
        return Work(2 * case.m * case.n * case.k * math.prod(batches(case)), "flops")

    def max_nmse(self, case: Case) -> float:
        return 5e-4

    def grid(self) -> Iterator[Case]:
        yield from self.cases(type_a=WEIGHT_TYPES, m=256, n=[1, 16], k=16)
        cases = partial(self.cases, type_a=["f32", "q4_0"], m=64, n=9, k=[1, 7])
        yield from cases(bs=(3, 2), nr=[(1, 1), (2, 1), (1, 2)], trans_b=[0, 1])
        yield from cases(type_b=["f16", "bf16"])

    def edges(self) -> Iterator[Case]:
        yield from self.cases(m=[0, *TILE_EDGES[::2]], n=[1, 67], k=5)
        yield from self.cases(
            type_a=["f32", "q8_0"], n=3, k=[0, 1025], pattern=["uniform", *PATTERNS]
        )
        yield self.case(type_a="q8_0", m=8224, n=2, k=130)  # more than is dequantized at once
        yield from self.cases(n=3, k=3, far=["a", "b", "out"])

    def perf(self) -> Iterator[Case]:
        return self.cases(type_a=["f32", "q4_0"], m=1024, n=[1, 1024], k=512)

    def random(self, rng: np.random.Generator) -> Case:
        type_a = pick(rng, WEIGHT_TYPES if chance(rng) else FLOAT_TYPES)
        block = backend.dtype(type_a).block
        return self.case(
            type_a=type_a,
            type_b=pick(rng, FLOAT_TYPES),
            m=block * extent(rng, 600 // block),
            n=extent(rng, 70),
            k=extent(rng, 300),
            bs=(extent(rng, 3), extent(rng, 2)),
            nr=(extent(rng, 2), extent(rng, 2)),
            trans_b=chance(rng),
        )


def _bound(trial: Trial) -> Array:
    """Blocks lie across the sums, so they are multiplied as the floats that they stand for."""
    a, b = trial.inputs["a"].mT, trial.inputs["b"].mT
    type_a = trial.type_of("a")
    types = ("f32" if backend.dtype(type_a).is_block else type_a, trial.type_of("b"))
    return product_bound(a, b, trial.expected[0], types, trial.strict)


tolerate("OUT_PROD", _bound, excused=not_finite, carry=bilinear)
