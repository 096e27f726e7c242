"""MUL_MAT_ID cases."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

import backend
from testops.cases.products.bound import not_finite, product_bound
from testops.cases.products.mul_mat import Product, require_factors
from testops.cases.products.mul_mat_grid import WEIGHT_TYPES
from testops.data.inputs import TILE_EDGES, chance, extent, pick, uniform
from testops.judging.carry import bilinear
from testops.judging.tolerance import tolerate
from testops.judging.trial import Trial
from testops.spec.layout import Operand, tensor
from testops.spec.params import FLOAT_TYPES, Flag, Float, Int, Type
from testops.spec.record import Case, Work, require
from testops.spec.values import Array, Value


class MulMatId(Product):
    name = "MUL_MAT_ID"
    params = (
        Type("type_a", "f32"),
        Type("type_b", "f32"),
        Int("n_mats", 8, low=1),
        Int("n_used", 2, low=1),
        Flag("b", False),
        Int("m", 32),
        Int("n", 32),
        Int("k", 32),
        Float("amax", 1.0, later=True, low=0),  # of the activations
        Int("m_v", 0, later=True),
        Flag("ids_offset", False, later=True),
        Flag("skip", False, later=True),  # some ids are -1
        Flag("dup", False, later=True),  # a token may choose an expert again
        # The rest are ours.
        Flag("one_expert", False, later=True),  # every id is the last expert's
        Flag("packed", False, later=True),
    )
    axes = ("token", "slot", "column")

    def validate(self, case: Case) -> None:
        require_factors(case)
        require(case.n_used <= case.n_mats, "n_used is at most n_mats")
        require(not case.m_v or case.m_v > case.m, "m_v is 0 or more than m")

    def inputs(self, case: Case) -> dict[str, Operand]:
        w = tensor(case.type_a, case.k, case.m_v or case.m, case.n_mats)
        ids = tensor("i32", case.n_mats + case.ids_offset, case.n)
        return {
            "w": w.view((case.k, case.m, case.n_mats)),
            "x": tensor(case.type_b, case.k, 1 if case.b else case.n_used, case.n),
            "ids": ids.view((case.n_used, case.n), ids.strides[-1] * case.ids_offset),
        }

    def outputs(self, case: Case) -> dict[str, Operand]:
        return {"out": tensor("f32", case.m, case.n_used, case.n)}

    def values(self, case: Case, rng: np.random.Generator) -> dict[str, Value]:
        experts = np.broadcast_to(np.arange(case.n_mats, dtype=np.int32), (case.n, case.n_mats))
        ids = rng.permuted(experts, axis=1)[:, : case.n_used]
        if case.one_expert:
            ids[:] = case.n_mats - 1
        if case.dup:  # mostly the first
            ids = rng.integers(case.n_mats, size=ids.shape, dtype=np.int32)
            ids[rng.random(ids.shape) < 0.75] = 0
        if case.skip:  # some tokens skip every slot
            token, slot = np.indices(ids.shape)
            ids[(token % 4 == 1) | ((token + slot) % 3 == 0)] = -1
        values = self.draw_factors(case, rng) | {"ids": ids}
        if case.amax != 1:
            values["x"] = uniform(rng, case.type_b, values["x"].shape, -case.amax, case.amax)
        return values

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        return [backend.mul_mat_id(x["w"], x["x"], x["ids"], out=out["out"])]

    def work(self, case: Case) -> Work:
        return Work(2 * case.m * case.k * case.n * case.n_used, "flops")

    def grid(self) -> Iterator[Case]:
        yield from self.cases(type_a=WEIGHT_TYPES, b=[0, 1], m=40, n=[1, 37], k=256, packed=[0, 1])
        common = partial(self.cases, type_a=["f16", "q4_0"], m=64, k=128)
        yield from common(n_mats=[4, 32], n_used=[1, 4], n=[1, 4, 129])
        yield from common(type_b=["f16", "bf16"], n=[1, 9])
        yield from common(m_v=70, ids_offset=[0, 1], n=[1, 9])
        yield from common(n_used=4, n=[1, 9], skip=[0, 1], dup=[0, 1])

    def edges(self) -> Iterator[Case]:
        common = partial(self.cases, type_a=["f16", "q8_0", "q4_K"], n_mats=3, m=19, n=9, k=256)
        yield from common(pattern=list(self.patterns))
        yield from common(pattern="spike", value=70000)
        yield from common(n=[0, *TILE_EDGES], one_expert=1)
        yield from common(n_mats=300, n_used=8, m=2)
        yield from common(m=200, n=50, repeats=20)
        yield from common(amax=1e5)
        # ggml repacks only whole groups of 8 rows.
        yield from common(n_mats=2, m=8, n=64, one_expert=1, packed=[0, 1])
        yield from common(m=16, n=[1, 9], dup=[0, 1], skip=[0, 1], packed=1)
        yield from common(far=["w", "x", "out"])
        yield from self.cases(type_a=["f16", "q4_0"], m=3, n=65537, n_used=1)

    def perf(self) -> Iterator[Case]:
        shape = {"n_mats": 32, "n_used": 4, "m": 768, "k": 2048, "b": 1}
        return self.cases(type_a=["f16", "q8_0", "q4_K"], n=[1, 512], **shape)

    def random(self, rng: np.random.Generator) -> Case:
        type_a, n_mats, m = pick(rng, WEIGHT_TYPES), extent(rng, 9), extent(rng, 100)
        block = backend.dtype(type_a).block
        return self.case(
            type_a=type_a,
            type_b=pick(rng, ("f32", "f32", *FLOAT_TYPES)),
            n_mats=n_mats,
            n_used=extent(rng, n_mats),
            b=chance(rng),
            m=m,
            n=extent(rng, 70),
            k=block * extent(rng, 600 // block),
            m_v=m + 1 if chance(rng, 0.2) else 0,
            ids_offset=chance(rng, 0.2),
            skip=chance(rng, 0.1),
            dup=chance(rng, 0.1),
            one_expert=chance(rng, 0.1),
            packed=chance(rng, 0.3),
            pattern=pick(rng, self.patterns) if chance(rng, 0.4) else "uniform",
        )


def _bound(trial: Trial) -> Array:
    inputs, (expected,) = trial.inputs, trial.expected
    ids, x = inputs["ids"], inputs["x"]
    types = (trial.type_of("w"), trial.type_of("x"))
    bound = np.zeros(expected.shape)
    for expert in np.unique(ids[ids >= 0]):
        routed = ids == expert
        tokens, slots = np.nonzero(routed)
        rows = x[tokens % x.shape[0], slots % x.shape[1]]
        w = trial.stored["w"][expert]
        bound[routed] = product_bound(w, rows, expected[routed], types, trial.strict)
    return bound


tolerate("MUL_MAT_ID", _bound, excused=not_finite, carry=bilinear)
