"""LIGHTNING_INDEXER cases."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

import backend
from testops.cases.attention.flash_attn import is_cache_type
from testops.cases.attention.flash_attn_grid import TYPES
from testops.data.inputs import TILE_EDGES, chance, draw, extent, pick
from testops.data.masks import MASKINGS, draw_mask, hide_patches
from testops.judging.rounding import U32, magnitude, summed
from testops.judging.tolerance import tolerate
from testops.judging.trial import Trial
from testops.spec.layout import Operand, tensor
from testops.spec.params import FLOAT_TYPES, Choice, Flag, Int, Type
from testops.spec.record import Case, Record, Work, require
from testops.spec.values import PATTERNS, Array, Value


class LightningIndexer(Record):
    name = "LIGHTNING_INDEXER"
    params = (
        Int("hsk", 128, low=1),
        Int("nh", 64, low=1),
        Int("kv", 256),
        Int("nb", 128),
        Int("ns", 1, low=1),
        Int("nm", 1, low=1),
        Type("type_K", "f16"),
        # The rest are ours.
        Type("m_prec", "f16", later=True),
        Flag("kv_view", False, later=True),
        Choice("masking", "random", True, MASKINGS),
    )
    patterns = (*PATTERNS, "extreme")
    axes = ("batch", "head", "token", "key")

    def validate(self, case: Case) -> None:
        require(case.ns % case.nm == 0, "nm divides ns")
        require(case.m_prec in FLOAT_TYPES, "m_prec is a float type")
        require(is_cache_type(case.type_K), "type_K is a float or block type")

    def inputs(self, case: Case) -> dict[str, Operand]:
        cache = tensor(case.type_K, case.hsk, 1 + case.kv_view, case.kv + case.kv_view, case.ns)
        return {
            "q": tensor("f32", case.hsk, case.nh, case.nb, case.ns),
            "k": cache.view((case.hsk, 1, case.kv, case.ns)),
            "weights": tensor("f32", case.nh, case.nb, 1, case.ns),
            "mask": tensor(case.m_prec, case.kv, case.nb, 1, case.nm),
        }

    def outputs(self, case: Case) -> dict[str, Operand]:
        return {"out": tensor("f32", case.kv, case.nb, 1, case.ns)}

    def values(self, case: Case, rng: np.random.Generator) -> dict[str, Value]:
        operands = self.inputs(case)
        mask = draw_mask(rng, operands.pop("mask"), case.masking)
        if case.masking == "random":
            hide_patches(rng, mask)
        values = {name: draw(rng, x, case.pattern, case.value) for name, x in operands.items()}
        return {**values, "mask": mask}

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        return [backend.lightning_indexer(**x, out=out["out"])]

    def work(self, case: Case) -> Work:
        return Work(((2 * case.hsk + 2) * case.nh + 1) * case.kv * case.nb * case.ns, "flops")

    def max_nmse(self, case: Case) -> float:
        return 1e-6

    def grid(self) -> Iterator[Case]:
        yield from self.cases(nh=[4, 64], kv=70, nb=[1, 5], type_K=TYPES)
        yield from self.cases(hsk=32, nh=5, kv=130, nb=7, ns=4, nm=[1, 2, 4], kv_view=[0, 1])
        yield from self.cases(hsk=256, nh=3, kv=20, nb=2, type_K="q4_K", m_prec=["f16", "f32"])

    def edges(self) -> Iterator[Case]:
        small = partial(self.cases, hsk=32, nh=3, kv=70, nb=3)
        for name in ("hsk", "nh", "kv"):
            yield from small(**{name: TILE_EDGES})
        yield from small(kv=[0, 200], nb=[0, 150], masking=["causal", "window", "empty_rows"])
        yield from small(type_K=["f16", "q8_0"], pattern=list(self.patterns))
        yield from small(hsk=128, nh=64, nb=35, repeats=10)
        yield from small(far=["q", "k", "weights", "mask", "out"])

    def perf(self) -> Iterator[Case]:
        return self.cases(nh=[4, 64], kv=4096, nb=[1, 128], type_K=["f16", "q8_0"])

    def random(self, rng: np.random.Generator) -> Case:
        type, width, batches = pick(rng, TYPES), extent(rng, 200), extent(rng, 4)
        return self.case(
            hsk=width + -width % backend.dtype(type).block,
            nh=extent(rng, 70),
            kv=extent(rng, 300),
            nb=extent(rng, 40),
            ns=batches,
            nm=pick(rng, (1, batches)),
            type_K=type,
            kv_view=chance(rng),
            masking=pick(rng, ("random", *MASKINGS)),
            pattern=pick(rng, self.patterns) if chance(rng, 0.3) else "uniform",
        )


def _bound(trial: Trial) -> Array:
    """Two f32 sums, over a head and over the heads, of the terms' sizes."""
    sizes = {name: magnitude(trial.inputs[name]) for name in ("q", "k", "weights")}
    heads, width = sizes["q"].shape[2:]
    weighted = np.einsum("bth,bthd->btd", sizes["weights"][:, 0], sizes["q"], dtype=np.float64)
    terms = (weighted @ sizes["k"][:, :, 0].swapaxes(1, 2))[:, None]
    bound: Array = terms * (summed(width) + summed(heads) + 2 * U32)
    return bound


tolerate("LIGHTNING_INDEXER", _bound)
