"""SSM_CONV and SSM_SCAN cases."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

import backend
from testops.cases.ranged import Ranged
from testops.cases.recurrent.common import INPLACE, SIZES, Recurrent, size
from testops.data.inputs import chance, extent, pick
from testops.judging.carry import bilinear
from testops.judging.rounding import magnitude, summed
from testops.judging.tolerance import tolerate
from testops.judging.trial import Trial
from testops.spec.layout import Operand, tensor
from testops.spec.params import Flag, Float, Int, Ints, Type
from testops.spec.record import Case, require
from testops.spec.values import PATTERNS, Array, Value


class SsmConv(Ranged):
    name = "SSM_CONV"
    params = (Type("type", "f32"), Ints("ne_a", (10, 3, 10, 1)), Ints("ne_b", (3, 3, 1, 1)))
    patterns = (*PATTERNS, "nan")
    patterned = ("x",)
    axes = ("sequence", "token", "channel")

    def validate(self, case: Case) -> None:
        super().validate(case)
        (length, channels, _, batch), (taps, *rest) = case.ne_a, case.ne_b
        require(batch == 1 and rest == [channels, 1, 1], "ne_b has a row for each channel of ne_a")
        require(0 < taps <= length + 1, "the filter fits in a row")

    def inputs(self, case: Case) -> dict[str, Operand]:
        return {"x": tensor("f32", *case.ne_a[:3]), "weights": tensor("f32", *case.ne_b[:2])}

    def outputs(self, case: Case) -> dict[str, Operand]:
        length, channels, sequences, _ = case.ne_a
        return {"out": tensor("f32", channels, length - case.ne_b[0] + 1, sequences)}

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        return [backend.ssm_conv(x["x"], x["weights"], out=out["out"])]

    def sized(self, taps: int, tokens: int, channels: int, sequences: int = 1, **more: Any) -> Case:
        ne_a = (taps - 1 + tokens, channels, sequences, 1)
        return self.case(ne_a=ne_a, ne_b=(taps, channels, 1, 1), **more)

    def grid(self) -> Iterator[Case]:
        for taps in (3, 4, 9):
            yield from (self.sized(taps, n, 512, seqs) for n in (1, 5, 64) for seqs in (1, 3))

    def edges(self) -> Iterator[Case]:
        yield from (self.sized(taps, 1, n, 2) for taps in (1, 2, 3, 4) for n in (*SIZES, 64, 67))
        yield from (self.sized(4, tokens, 70) for tokens in (0, 2, 31, 33, 63, 65, 130))
        yield self.sized(70, 3, 20)
        yield from (self.sized(4, 9, 70, pattern=pattern) for pattern in self.patterns)
        yield from (self.sized(4, 9, 20, 2, far=name) for name in ("x", "out"))

    def perf(self) -> Iterator[Case]:
        return (self.sized(taps, n, 6144) for taps, n in ((4, 1), (3, 1), (4, 512)))

    def random(self, rng: np.random.Generator) -> Case:
        sizes = (extent(rng, high) for high in (9, 200, 300, 3))
        return self.sized(*sizes, pattern=self.random_pattern(rng))


class SsmScan(Recurrent):
    name = "SSM_SCAN"
    params = (
        Type("type", "f32"),
        size("d_state", 32),
        size("head_dim", 1),  # 1 is Mamba 1
        size("n_head", 32),
        size("n_group", 1),
        size("n_seq_tokens", 32),
        size("n_seqs", 32),
        Flag("xbc_overlap", False),
        size("K", 1),
        Flag("weak_decay", False, True),
        Flag("a_by_state", False, True),  # Mamba 1's A, whatever head_dim
        Int("spare_states", 0, True),  # beyond one for each sequence; ids then repeat
        Float("dt_bias", 0.0, True, low=-100, high=1e4),
        INPLACE,
    )
    patterned = ("x", "state")
    values_name = "x"

    def validate(self, case: Case) -> None:
        super().validate(case)
        require(case.n_head % case.n_group == 0, "n_group divides n_head")
        require(case.K == 1 or self.rates(case) == 1, "K above 1 needs Mamba 2")
        require(not (case.inplace and case.spare_states), "inplace excludes spare_states")
        if case.xbc_overlap:
            require(case.head_dim == case.d_state, "xbc_overlap needs head_dim=d_state")
            require(case.n_seqs > 1, "xbc_overlap needs two sequences")

    def rates(self, case: Case) -> int:
        return int(case.d_state) if case.head_dim == 1 or case.a_by_state else 1

    def values_shape(self, case: Case) -> tuple[int, ...]:
        return case.n_seqs, case.n_seq_tokens, case.n_head, case.head_dim

    def inputs(self, case: Case) -> dict[str, Operand]:
        heads, tokens, sequences = case.n_head, case.n_seq_tokens, case.n_seqs
        inputs = {
            "state": tensor(
                "f32", case.d_state, case.head_dim, heads, sequences + case.spare_states
            ),
            "dt": tensor("f32", heads, tokens, sequences),
            "A": tensor("f32", self.rates(case), heads),
        }
        if not case.inplace:
            inputs["ids"] = tensor("i32", sequences)
        if case.xbc_overlap:
            return inputs | {"xbc": tensor("f32", case.d_state, heads, tokens, 2 * sequences)}
        keys = tensor("f32", case.d_state, case.n_group, tokens, sequences)
        return inputs | {
            "x": tensor("f32", case.head_dim, heads, tokens, sequences),
            "B": keys,
            "C": keys,
        }

    def ranges(self, case: Case) -> Mapping[str, tuple[float, float]]:
        rates = (-0.02, -0.005) if case.weak_decay else (-1, -0.5)
        return {"A": rates, "dt": (case.dt_bias - 1, case.dt_bias + 1)}

    def values(self, case: Case, rng: np.random.Generator) -> dict[str, Value]:
        values = super().values(case, rng)
        if not case.inplace:
            states = case.n_seqs + case.spare_states
            values["ids"] = rng.choice(states, case.n_seqs, bool(case.spare_states)).astype(
                np.int32
            )
        return values

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        sources = dict(x)
        if xbc := sources.pop("xbc", None):
            keys, count = xbc[:, :, : case.n_group], case.n_seqs
            sources |= {"x": xbc[1 : 1 + count], "B": keys[:count], "C": keys[2 : 2 + count]}
        return backend.ssm_scan(**sources, snapshots=case.K, out=(out["out"], out["new_state"]))

    def max_nmse(self, case: Case) -> float:
        return 2e-7 if case.head_dim > 1 else 1e-7

    def grid(self) -> Iterator[Case]:
        lengths = {"n_seq_tokens": [1, 9], "n_seqs": 2, "weak_decay": [False, True]}
        yield from self.cases(d_state=16, n_head=96, **lengths)
        yield from self.cases(d_state=128, head_dim=64, n_head=2, **lengths)
        for d_state, head_dim in ((96, 80), (256, 64)):
            yield self.case(d_state=d_state, head_dim=head_dim, n_head=2, n_seq_tokens=6, n_seqs=1)

    def edges(self) -> Iterator[Case]:
        weak = {"n_head": 6, "n_group": 2, "weak_decay": True}
        short = {**weak, "n_seq_tokens": 5, "n_seqs": 2}
        yield from self.common_edges(**weak, d_state=20, head_dim=5)
        yield from self.cases(**short, d_state=SIZES, head_dim=[1, 7])
        yield from self.cases(**short, d_state=5, head_dim=SIZES, K=1)
        yield from self.cases(**short, d_state=8, head_dim=8, xbc_overlap=True, a_by_state=[0, 1])
        yield from self.cases(**short, d_state=8, head_dim=[1, 8], spare_states=3)
        # Softplus must neither overflow nor lose a small step.
        yield from self.cases(**short, d_state=8, head_dim=[1, 8], dt_bias=[-12, 20, 100])
        yield from self.cases(**weak, d_state=8, head_dim=8, n_seq_tokens=[2, 4, 9], n_seqs=2, K=4)
        yield from self.cases(**weak, d_state=16, head_dim=[1, 16], n_seq_tokens=300, n_seqs=1)
        # Enough tokens and rows to go in chunks, with heads that share them unevenly.
        chunked = partial(self.cases, d_state=13, head_dim=67, n_head=2, n_seq_tokens=29, n_seqs=1)
        yield from chunked(pattern=list(self.patterns), weak_decay=True)
        yield from chunked(dt_bias=[-12, 20, 100], inplace=True)
        yield from chunked(n_head=22, n_group=2, n_seq_tokens=[24, 35], n_seqs=2, spare_states=1)
        yield from self.cases(
            d_state=16, n_head=38, n_group=2, n_seq_tokens=3, n_seqs=2, inplace=[0, 1]
        )

    def perf(self) -> Iterator[Case]:
        lengths = {"n_seq_tokens": [1, 512], "n_seqs": 1, "dt_bias": -2}
        yield from self.cases(d_state=128, head_dim=64, n_head=48, **lengths)
        yield from self.cases(d_state=16, n_head=3072, **lengths)

    def random(self, rng: np.random.Generator) -> Case:
        groups, head_dim = extent(rng, 3), 1 if chance(rng, 0.3) else extent(rng, 100)
        by_state = head_dim == 1 or chance(rng, 0.1)
        return self.case(
            d_state=extent(rng, 150),
            head_dim=head_dim,
            n_head=groups * extent(rng, 40 if head_dim == 1 else 3),
            n_group=groups,
            n_seq_tokens=extent(rng, 70),
            n_seqs=extent(rng, 3),
            K=1 if by_state or chance(rng) else extent(rng, 6),
            weak_decay=chance(rng),
            a_by_state=by_state and head_dim > 1,
            spare_states=pick(rng, [0, 0, 2]),
            dt_bias=pick(rng, [0, 0, -6, 4]),
            pattern=self.random_pattern(rng),
        )


def _conv_bound(trial: Trial) -> Array:
    (sizes,) = trial.reference(**{name: magnitude(x) for name, x in trial.inputs.items()})
    taps = trial.inputs["weights"].shape[1]
    # SIM0 and CPU add parts of 64 taps in f64, and round once more.
    return sizes * summed(min(taps, 65) if trial.strict else taps)


tolerate("SSM_CONV", _conv_bound, carry=bilinear)
