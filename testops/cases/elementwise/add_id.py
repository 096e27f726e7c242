"""ADD_ID cases."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import backend
from testops.cases.rowwise import TYPES
from testops.data.inputs import TILE_EDGES, chance, draw, extent, pick
from testops.judging.carry import monotone
from testops.judging.tolerance import tolerate
from testops.spec.layout import Operand, tensor
from testops.spec.params import Flag, Int, Type
from testops.spec.record import Case, Record, require
from testops.spec.values import Value


class AddId(Record):
    name = "ADD_ID"
    params = (
        Type("type_a", "f32"),
        Type("type_b", "f32"),
        Int("n_embd", 128),
        Int("n_experts", 16, low=1),
        Int("n_experts_used", 8),
        Int("n_token", 10),
        Flag("skip", False, later=True),  # some ids are -1
        Flag("inplace", False, later=True),
    )
    axes = ("token", "slot", "column")

    def validate(self, case: Case) -> None:
        require({case.type_a, case.type_b} <= set(TYPES), "each type is f32, f16 or bf16")
        require(case.n_experts_used <= case.n_experts, "n_experts_used is at most n_experts")

    def inputs(self, case: Case) -> dict[str, Operand]:
        used = (case.n_experts_used, case.n_token)
        return {
            "a": tensor(case.type_a, case.n_embd, *used),
            "b": tensor(case.type_b, case.n_embd, case.n_experts),
            "ids": tensor("i32", case.n_experts, case.n_token).view(used),
        }

    def outputs(self, case: Case) -> dict[str, Operand]:
        return {"out": self.inputs(case)["a"].sharing("a" if case.inplace else "")}

    def values(self, case: Case, rng: np.random.Generator) -> dict[str, Value]:
        operands = self.inputs(case)
        order = rng.random((case.n_token, case.n_experts)).argsort()
        ids = order[:, : case.n_experts_used].astype(np.int32)
        if case.skip:
            ids[rng.random(ids.shape) < 0.4] = -1
        floats = {name: draw(rng, operands[name], case.pattern, case.value) for name in "ab"}
        return {**floats, "ids": ids}

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        return [backend.add_id(x["a"], x["b"], x["ids"], out=out["out"])]

    def grid(self) -> Iterator[Case]:
        yield from self.cases(n_embd=[32, 129], n_experts=4, n_experts_used=[1, 4], n_token=[1, 33])
        yield from self.cases(type_a=TYPES, type_b=TYPES, skip=[False, True], inplace=[False, True])

    def edges(self) -> Iterator[Case]:
        yield from self.cases(n_embd=[0, *TILE_EDGES, 1025, 2880], n_token=2)
        yield from self.cases(n_embd=3, n_experts=2, n_experts_used=1, n_token=[0, 65537])
        yield self.case(n_embd=2884, n_experts=4, n_experts_used=4, n_token=460)  # past any cache
        yield from self.cases(far=["a", "b", "out"])

    def perf(self) -> Iterator[Case]:
        return self.cases(n_embd=2880, n_experts=32, n_experts_used=4, n_token=[1, 512])

    def random(self, rng: np.random.Generator) -> Case:
        experts = extent(rng, 40)
        return self.case(
            type_a=pick(rng, TYPES),
            type_b=pick(rng, TYPES),
            n_embd=extent(rng, 3000),
            n_experts=experts,
            n_experts_used=extent(rng, experts),
            n_token=extent(rng, 20),
            skip=chance(rng, 0.3),
            inplace=chance(rng, 0.3),
        )


tolerate("ADD_ID", lambda trial: 0.0, carry=monotone)
