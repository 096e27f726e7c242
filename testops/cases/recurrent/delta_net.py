"""GATED_DELTA_NET cases."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

import backend
from testops.cases.recurrent.common import INPLACE, SIZES, Recurrent, size, unit_rows
from testops.data.inputs import chance, extent, pick
from testops.spec.layout import Operand, tensor
from testops.spec.params import Flag, Float, Type
from testops.spec.record import Case
from testops.spec.values import Value

_WEAKEST_GATE = -1e-4
_LAYOUTS = ("permuted", "padded_v", "padded_q", "permuted_k")


class GatedDeltaNet(Recurrent):
    name = "GATED_DELTA_NET"
    params = (
        Type("type", "f32"),
        size("head_count", 4),
        size("head_size", 16),
        size("n_seq_tokens", 1),
        size("n_seqs", 1),
        size("v_repeat", 1),
        Flag("permuted", False),
        Flag("kda", False),
        size("K", 1),
        Flag("correlated", False, True),  # one key throughout, and hardly any decay
        Flag("padded_v", False, True),
        Flag("padded_q", False, True),
        Flag("permuted_k", False, True),
        Float("g_min", -20.0, True, high=_WEAKEST_GATE),
        INPLACE,
    )
    patterned = ("v", "state")
    flops = 7

    def inputs(self, case: Case) -> dict[str, Operand]:
        width, tokens, sequences = case.head_size, case.n_seq_tokens, case.n_seqs
        heads = case.head_count * case.v_repeat

        def rows(count: int, padded: bool = False, permuted: bool = False) -> Operand:
            middle = (tokens, count) if permuted else (count, tokens)
            x = tensor("f32", width + padded, *middle, sequences).view((width, *middle, sequences))
            return x.permute((0, 2, 1, 3)) if permuted else x

        return {
            "q": rows(case.head_count, padded=case.padded_q),
            "k": rows(case.head_count, permuted=case.permuted_k),
            "v": rows(heads, case.padded_v, case.permuted),
            "g": tensor("f32", width if case.kda else 1, heads, tokens, sequences),
            "beta": tensor("f32", 1, heads, tokens, sequences),
            "state": tensor("f32", width, width, heads, sequences),
        }

    def ranges(self, case: Case) -> Mapping[str, tuple[float, float]]:
        if case.correlated:
            return {"v": (-0.3, 5), "g": (_WEAKEST_GATE, _WEAKEST_GATE), "beta": (0.9, 0.9)}
        return {"v": (-0.3, 5), "g": (case.g_min, _WEAKEST_GATE), "beta": (0, 1)}

    def values(self, case: Case, rng: np.random.Generator) -> dict[str, Value]:
        values = super().values(case, rng)
        q, k = unit_rows(values["q"]), unit_rows(values["k"])
        if case.correlated:
            k[...] = np.arange(case.head_size) == 0
        return values | {"q": q, "k": k}

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        return backend.gated_delta_net(**x, snapshots=case.K, out=(out["out"], out["new_state"]))

    def grid(self) -> Iterator[Case]:
        both = {"kda": [False, True], "head_count": 2}
        yield from self.cases(**both, head_size=[16, 128], n_seq_tokens=[1, 4], g_min=[-20, -0.05])
        repeated = {**both, "head_size": 32, "n_seqs": 2, "v_repeat": 2, "g_min": -0.5}
        yield from self.cases(**repeated, n_seq_tokens=[1, 6], permuted=[False, True])
        yield from self.cases(**both, head_size=32, n_seq_tokens=65, g_min=-0.05)

    def edges(self) -> Iterator[Case]:
        mild = {"head_count": 2, "g_min": -0.3}
        yield from self.common_edges(**mild, head_size=20)
        yield from self.cases(head_size=SIZES, n_seq_tokens=5, K=2, kda=[False, True], **mild)
        yield from self.cases(**mild, n_seq_tokens=[2, 4, 9], n_seqs=2, K=4)
        yield from (self.case(**mild, n_seq_tokens=5, n_seqs=2, **{x: True}) for x in _LAYOUTS)
        # A state that lives long shows a biased exp, and a chunk that is handed on wrongly.
        yield from self.cases(head_count=1, n_seq_tokens=257, correlated=True, kda=[False, True])
        # A kernel that divides by a product of decays overflows.
        yield self.case(head_count=2, n_seq_tokens=70, g_min=-200)
        # Enough tokens and rows to go in chunks.
        chunked = partial(self.cases, head_count=1, head_size=67, n_seq_tokens=29, g_min=-0.3)
        yield from chunked(pattern=list(self.patterns))
        yield from chunked(g_min=-200, correlated=[False, True], n_seq_tokens=48, inplace=True)
        yield from chunked(head_count=2, v_repeat=3, n_seqs=2, **dict.fromkeys(_LAYOUTS, True))

    def perf(self) -> Iterator[Case]:
        model = {"head_count": 16, "head_size": 128, "v_repeat": 2, "g_min": -0.5}
        return self.cases(**model, kda=[False, True], n_seq_tokens=[1, 512])

    def random(self, rng: np.random.Generator) -> Case:
        snapshots = extent(rng, 6) if chance(rng, 0.3) else 1
        return self.case(
            head_count=extent(rng, 4),
            head_size=extent(rng, 140),
            n_seq_tokens=extent(rng, 70),
            n_seqs=extent(rng, 2),
            v_repeat=extent(rng, 3),
            K=snapshots,
            g_min=pick(rng, [-20, -1, -0.05]),
            inplace=snapshots == 1 and chance(rng, 0.2),
            pattern=self.random_pattern(rng),
            **{name: chance(rng, 0.3) for name in (*_LAYOUTS, "kda", "correlated")},
        )
