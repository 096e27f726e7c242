"""GATED_LINEAR_ATTN, RWKV_WKV6 and RWKV_WKV7 cases."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import backend
from testops.cases.recurrent.common import INPLACE, SIZES, Recurrent, size, unit_rows
from testops.data.inputs import chance, extent, plain
from testops.spec.layout import Operand, tensor
from testops.spec.params import Flag, Type
from testops.spec.record import Case
from testops.spec.values import Value


class GatedLinearAttn(Recurrent):
    name = "GATED_LINEAR_ATTN"
    params = (
        Type("type", "f32"),
        size("head_count", 32),
        size("head_size", 64),
        size("n_seq_tokens", 32),
        size("n_seqs", 32),
        # Decays just under 1, as in a model. Upstream's forget a token within a few more.
        Flag("weak_decay", False, True),
        INPLACE,
    )
    patterned = ("v", "state")

    def inputs(self, case: Case) -> dict[str, Operand]:
        width, heads = case.head_size, case.head_count
        rows = tensor("f32", width, heads, case.n_seq_tokens, case.n_seqs)
        others = {
            "first": tensor("f32", width, heads),
            "state": tensor("f32", width, width, heads, case.n_seqs),
        }
        return {name: others.get(name, rows) for name in backend.OPS[self.name].sources}

    def ranges(self, case: Case) -> Mapping[str, tuple[float, float]]:
        return dict.fromkeys("gw", (0.97, 1)) if case.weak_decay else {}

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        return tuple(getattr(backend, self.name.lower())(**x, out=(out["out"], out["new_state"])))

    def grid(self) -> Iterator[Case]:
        return self.cases(head_count=3, n_seq_tokens=[1, 12], n_seqs=[1, 2], weak_decay=[0, 1])

    def edges(self) -> Iterator[Case]:
        weak = {"head_count": 2, "weak_decay": True}
        yield from self.common_edges(**weak, head_size=20)
        yield from self.cases(**weak, head_size=[*SIZES, 32, 128], n_seq_tokens=[1, 5], n_seqs=1)
        yield self.case(head_count=1, n_seq_tokens=200, n_seqs=1, weak_decay=True)

    def perf(self) -> Iterator[Case]:
        return self.cases(n_seq_tokens=[1, 512], n_seqs=1, weak_decay=True)

    def random(self, rng: np.random.Generator) -> Case:
        return self.case(
            head_count=extent(rng, 6),
            head_size=64 if chance(rng) else extent(rng, 140),
            n_seq_tokens=extent(rng, 70),
            n_seqs=extent(rng, 3),
            weak_decay=chance(rng),
            inplace=chance(rng, 0.2),
            pattern=self.random_pattern(rng),
        )


class RwkvWkv6(GatedLinearAttn):
    name = "RWKV_WKV6"


class RwkvWkv7(GatedLinearAttn):
    name = "RWKV_WKV7"
    flops = 9

    def values(self, case: Case, rng: np.random.Generator) -> dict[str, Value]:
        values = super().values(case, rng)
        a, b = unit_rows(values["a"]), unit_rows(values["b"])
        if case.weak_decay:  # as in the model, which takes away part of what it recalls
            b = -a * np.abs(plain(values["b"]))
        return values | {"a": a, "b": b}
