"""FLASH_ATTN_BACK cases. Upstream has none."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

import backend
from backend.ops.attention.flash_attn_back import weights_of
from backend.ops.values import chunks
from testops.data.inputs import chance, draw, extent, pick
from testops.judging.rounding import FUNCTION, magnitude, summed
from testops.judging.tolerance import tolerate
from testops.judging.trial import Trial
from testops.spec.layout import Operand, tensor
from testops.spec.params import FLOAT_TYPES, Flag, Int, Ints, Type
from testops.spec.record import Case, Record, Work, require
from testops.spec.values import Array, Value


class AttentionBack(Record):
    name = "FLASH_ATTN_BACK"
    params = (
        Int("hsk", 32, low=1),
        Int("hsv", 32, low=1),
        Int("nh", 2, low=1),
        Ints("nr23", (1, 1), low=1),
        Int("kv", 40),
        Int("nb", 9),
        Flag("causal", False),
        Type("type", "f32"),
    )

    def validate(self, case: Case) -> None:
        require(case.type in FLOAT_TYPES, "type is f32, f16 or bf16")

    def inputs(self, case: Case) -> dict[str, Operand]:
        heads, batches = case.nh * case.nr23[0], case.nr23[1]
        return {
            "q": tensor(case.type, case.hsk, case.nb, heads, batches),
            "k": tensor(case.type, case.hsk, case.kv, case.nh, batches),
            "v": tensor(case.type, case.hsv, case.kv, case.nh, batches),
            "grad": tensor(case.type, case.hsv, heads, case.nb, batches),
        }

    def outputs(self, case: Case) -> dict[str, Operand]:
        operands = self.inputs(case)
        return {f"d{name}": tensor("f32", *operands[name].shape[::-1]) for name in "qkv"}

    def values(self, case: Case, rng: np.random.Generator) -> dict[str, Value]:
        patterns = {"v": case.pattern, "grad": case.pattern}
        operands = self.inputs(case).items()
        return {n: draw(rng, x, patterns.get(n, "uniform"), case.value) for n, x in operands}

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        sources = x["q"], x["k"], x["v"], x["grad"]
        targets = out["dq"], out["dk"], out["dv"]
        return backend.flash_attn_back(*sources, causal=case.causal, out=targets)

    def work(self, case: Case) -> Work:
        pairs = case.nh * case.nr23[0] * case.nr23[1] * case.nb * case.kv
        return Work(2 * pairs * (3 * case.hsk + 2 * case.hsv), "flops")

    def max_nmse(self, case: Case) -> float:
        """With one key, two gradients are zero, so that no error is small beside them."""
        return math.inf if case.kv == 1 else 1e-7

    def grid(self) -> Iterator[Case]:
        yield from self.cases(nr23=[(1, 1), (3, 2)], causal=[0, 1], type=list(FLOAT_TYPES))
        yield from self.cases(hsk=[17, 64], hsv=[5, 128])

    def edges(self) -> Iterator[Case]:
        small = partial(self.cases, hsk=8, hsv=8)
        yield from small(kv=[1, 9, 65], nb=[1, 9, 70], causal=[0, 1])
        yield from small(pattern=["large", "tiny", "outliers", "ties"])

    def perf(self) -> Iterator[Case]:
        return self.cases(hsk=64, hsv=64, nh=4, kv=512, nb=512, causal=1)

    def random(self, rng: np.random.Generator) -> Case:
        most = {"hsk": 70, "hsv": 70, "nh": 3, "kv": 130, "nb": 70}
        return self.case(
            **{name: extent(rng, limit) for name, limit in most.items()},
            nr23=(extent(rng, 4), extent(rng, 2)),
            causal=chance(rng),
            type=pick(rng, FLOAT_TYPES),
        )


def _bound(trial: Trial) -> tuple[Array, ...]:
    """The same sums over the terms' sizes, each term being as good as its weight."""
    q, k, v, grad = (magnitude(trial.inputs[n], np.float64) for n in ("q", "k", "v", "grad"))
    scale, sizes = abs(trial.params["scale"]), [np.zeros(x.shape) for x in (q, k, v)]
    users = q[..., 0].size // max(k.shape[0] * k.shape[1], 1)
    common = 2 * FUNCTION + sum(map(summed, (v.shape[3], k.shape[2], k.shape[2], users)))
    for b, h in np.ndindex(q.shape[:2]):
        shared = b * k.shape[0] // q.shape[0], h * k.shape[1] // q.shape[1]
        keys = trial.inputs["k"][shared].astype(np.float64)
        for rows in chunks(q.shape[2], len(keys)):
            p, g = weights_of(trial.node, trial.inputs["q"][b, h], keys, rows), grad[b, rows, h]
            logits = (q[b, h, rows] @ k[shared].T).max(axis=-1, keepdims=True, initial=0) * scale
            slips = p * (common + 2 * summed(q.shape[3] + 2) * logits)
            dp = g @ v[shared].T
            ds = slips * (dp + 2 * (p * dp).sum(axis=-1, keepdims=True)) * scale
            sizes[0][b, h, rows] = ds @ k[shared]
            sizes[1][shared] += ds.T @ q[b, h, rows]
            sizes[2][shared] += slips.T @ g
    return tuple(sizes)


tolerate("FLASH_ATTN_BACK", _bound)
