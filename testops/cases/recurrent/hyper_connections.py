"""DSV4_HC_COMB, DSV4_HC_PRE and DSV4_HC_POST cases."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import backend
from backend.ops.recurrent.hyper_connections import FIRST_CELL, MIXES, STREAMS
from testops.cases.ranged import Ranged
from testops.cases.recurrent.common import SIZES, size
from testops.data.inputs import chance, extent, pick
from testops.judging.rounding import FUNCTION, U32, UNDERFLOW, magnitude, summed
from testops.judging.tolerance import tolerate
from testops.judging.trial import Trial
from testops.spec.layout import Operand, tensor
from testops.spec.params import Flag, Float, Int
from testops.spec.record import Case
from testops.spec.values import PATTERNS, Array

_WIDTHS = [*SIZES, 1023, 1025]


class HcComb(Ranged):
    name = "DSV4_HC_COMB"
    params = (Int("n_tokens", 17), Int("n_iter", 4, low=1, high=1 << 16), Float("eps", 1e-6, low=0))
    patterns = (*PATTERNS, "nan")
    patterned = ("mixes",)
    axes = ("token", "from", "to")

    def inputs(self, case: Case) -> dict[str, Operand]:
        mixes = tensor("f32", MIXES, case.n_tokens)
        return {"mixes": mixes, "scale": tensor("f32", 3), "base": tensor("f32", MIXES)}

    def outputs(self, case: Case) -> dict[str, Operand]:
        return {"out": tensor("f32", STREAMS, STREAMS, case.n_tokens)}

    def ranges(self, case: Case) -> Mapping[str, tuple[float, float]]:
        return {"mixes": (-2, 2), "scale": (-0.5, 0.5), "base": (-0.25, 0.25)}

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        return [backend.dsv4_hc_comb(**x, eps=case.eps, n_iter=case.n_iter, out=out["out"])]

    def grid(self) -> Iterator[Case]:
        return self.cases(n_tokens=[1, 17, 257], n_iter=[1, 2, 20], eps=[1e-6, 0.1])

    def edges(self) -> Iterator[Case]:
        yield from self.cases(n_tokens=[0, 16, *SIZES], eps=0)
        yield from self.cases(pattern=list(self.patterns))
        yield from self.cases(far=["mixes", "out"])

    def perf(self) -> Iterator[Case]:
        return self.cases(n_tokens=[1, 512], n_iter=20)

    def random(self, rng: np.random.Generator) -> Case:
        sizes = {"n_tokens": extent(rng, 300), "n_iter": extent(rng, 30)}
        return self.case(**sizes, eps=pick(rng, [1e-6, 1e-2]), pattern=self.random_pattern(rng))


class _Mixing(Ranged):
    patterns = (*PATTERNS, "nan")
    axes: tuple[str, ...] = ("token", "stream", "column")
    variants: Mapping[str, list[Any]]

    def grid(self) -> Iterator[Case]:
        return self.cases(n_embd=[31, 2560], n_tokens=[1, 7], **self.variants)

    def edges(self) -> Iterator[Case]:
        yield from self.cases(n_embd=_WIDTHS, n_tokens=2, **self.variants)
        yield from self.cases(n_tokens=[0, 257])
        yield from self.cases(pattern=list(self.patterns), **self.variants)
        yield from self.cases(far=["x", "out"])

    def perf(self) -> Iterator[Case]:
        name = next(iter(self.variants))
        return self.cases(n_embd=4096, n_tokens=[1, 512], **{name: [False, True]})

    def random(self, rng: np.random.Generator) -> Case:
        sizes = {"n_embd": extent(rng, 3000), "n_tokens": extent(rng, 20), "n_hc": extent(rng, 9)}
        flags = {name: chance(rng) for name in self.variants}
        return self.case(**sizes, **flags, pattern=self.random_pattern(rng))


class HcPre(_Mixing):
    name = "DSV4_HC_PRE"
    params = (
        Int("n_embd", 31),
        size("n_hc", STREAMS, later=True),
        Int("n_tokens", 17),
        Flag("gated", False, True),
    )
    patterned = ("x", "weights")
    axes = ("token", "column")
    variants: Mapping[str, list[Any]] = {"gated": [False, True]}

    def inputs(self, case: Case) -> dict[str, Operand]:
        x = tensor("f32", case.n_embd, case.n_hc, case.n_tokens)
        return {"x": x, "weights": x if case.gated else tensor("f32", case.n_hc, case.n_tokens)}

    def outputs(self, case: Case) -> dict[str, Operand]:
        return {"out": tensor("f32", case.n_embd, case.n_tokens)}

    def ranges(self, case: Case) -> Mapping[str, tuple[float, float]]:
        return {"weights": (-4, 4) if case.gated else (0, 1)}

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        scale = 1 / case.n_hc if case.gated else 1
        return [backend.dsv4_hc_pre(**x, gated=case.gated, scale=scale, out=out["out"])]

    def edges(self) -> Iterator[Case]:
        yield from super().edges()
        yield from self.cases(n_hc=[1, 3, 8, 65], **self.variants)


class HcPost(_Mixing):
    name = "DSV4_HC_POST"
    params = (
        Int("n_embd", 31),
        Int("n_tokens", 17),
        Flag("identity", False, True),
        Flag("gated", False, True),  # post comes through a sigmoid, which backends may fuse
        size("n_hc", STREAMS, later=True),
    )
    patterned = ("x", "residual")
    variants: Mapping[str, list[Any]] = {"identity": [False, True]}

    def inputs(self, case: Case) -> dict[str, Operand]:
        streams, tokens = case.n_hc, case.n_tokens
        inputs = {
            "x": tensor("f32", case.n_embd, tokens),
            "residual": tensor("f32", case.n_embd, streams, tokens),
            "post": tensor("f32", streams, tokens),
        }
        return (
            inputs if case.identity else inputs | {"comb": tensor("f32", streams, streams, tokens)}
        )

    def outputs(self, case: Case) -> dict[str, Operand]:
        return {"out": self.inputs(case)["residual"]}

    def ranges(self, case: Case) -> Mapping[str, tuple[float, float]]:
        return {"post": (0, 2), "comb": (0, 1)}

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        post = x["post"]
        if case.gated:
            post = backend.scale(backend.sigmoid(backend.scale(post, 1 / case.n_hc)), 2)
        return [backend.dsv4_hc_post(x["x"], x["residual"], post, x.get("comb"), out=out["out"])]

    def edges(self) -> Iterator[Case]:
        yield from super().edges()
        yield from self.cases(gated=True, **self.variants)
        yield from self.cases(n_hc=[1, 3, 9], **self.variants)


def _comb_bound(trial: Trial) -> Array:
    """Errors that scale a whole row or column are divided out again, so only each cell's own add
    up, with random signs. A cell's share of a sum moves by at most twice the largest of them."""
    mixes, scale, base = (magnitude(trial.inputs[name]) for name in ("mixes", "scale", "base"))
    logits = (mixes * scale[2] + base)[:, FIRST_CELL:].max(axis=1)[:, None, None]
    own = 4 * U32 * logits + FUNCTION + summed(2 * trial.params["n_iter"] + STREAMS)
    return np.asarray(magnitude(trial.expected[0]) * 4 * own)


def _pre_bound(trial: Trial) -> Array:
    x, weights = magnitude(trial.inputs["x"]), trial.inputs["weights"]
    share = summed(x.shape[1]) + 2 * U32
    if not trial.params["gated"]:
        return np.abs(trial.reference(x=x, weights=magnitude(weights))[0]) * share
    # The exponent's rounding counts where the sigmoid is small, down to where it is flushed.
    shares = share + FUNCTION + 2 * U32 * magnitude(np.minimum(weights, 0))
    flushed = 2 * UNDERFLOW["f32"] * abs(trial.params["scale"]) * x.sum(axis=1, dtype=float)
    return np.asarray(np.abs(trial.reference(x=x * shares.astype(float))[0]) + flushed)


def _post_bound(trial: Trial) -> Array:
    (sizes,) = trial.reference(**{name: magnitude(x) for name, x in trial.inputs.items()})
    return sizes * summed(sizes.shape[1] + 1 if "comb" in trial.inputs else 2)


tolerate("DSV4_HC_COMB", _comb_bound)
tolerate("DSV4_HC_PRE", _pre_bound)
tolerate("DSV4_HC_POST", _post_bound)
