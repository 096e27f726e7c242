"""SOFT_MAX cases."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

import backend
from backend.ops.values import with_rank
from testops.data.inputs import TILE_EDGES, chance, draw, extent, pick, uniform
from testops.data.masks import MASKINGS, draw_mask, repeated
from testops.judging.carry import through
from testops.judging.rounding import FUNCTION, U32, magnitude, summed
from testops.judging.tolerance import tolerate
from testops.judging.trial import Trial
from testops.spec.layout import Operand, tensor
from testops.spec.params import FLOAT_TYPES, Choice, Flag, Float, Ints, Type
from testops.spec.record import Case, Record, require
from testops.spec.values import PATTERNS, Array, Value

TYPES = list(FLOAT_TYPES)
_LONGEST_F32_SUM = 256  # our own error must not grow with the row


class SoftMax(Record):
    name = "SOFT_MAX"
    params = (
        Type("type", "f32"),
        Ints("ne", (10, 5, 4, 3)),
        Flag("mask", False),
        Flag("sinks", False),
        Type("m_prec", "f32"),
        Ints("nr23", (1, 1), low=1),
        Float("scale", 1.0),
        Float("max_bias", 0.0, low=0),
        Flag("inplace", False, later=True),
        Choice("masking", "random", True, MASKINGS),
    )
    patterns = (*PATTERNS, "nan", "offset")

    def validate(self, case: Case) -> None:
        require({case.type, case.m_prec} <= set(TYPES), "type and m_prec are f32, f16 or bf16")
        require(case.mask or not case.max_bias, "max_bias needs mask=1")

    def inputs(self, case: Case) -> dict[str, Operand]:
        columns, rows, heads, batches = case.ne
        heads, batches = heads * case.nr23[0], batches * case.nr23[1]
        operands = {"x": tensor(case.type, columns, rows, heads, batches)}
        if case.mask:
            operands["mask"] = tensor(case.m_prec, *case.ne)
        if case.sinks:
            operands["sinks"] = tensor("f32", heads)
        return operands

    def outputs(self, case: Case) -> dict[str, Operand]:
        return {"out": self.inputs(case)["x"].sharing("x" if case.inplace else "")}

    def values(self, case: Case, rng: np.random.Generator) -> dict[str, Value]:
        operands = self.inputs(case)
        values = {"x": draw(rng, operands["x"], case.pattern, case.value)}
        if case.mask:
            values["mask"] = draw_mask(rng, operands["mask"], case.masking)
        if case.sinks:
            values["sinks"] = uniform(rng, "f32", operands["sinks"].shape, -10, 10)
        return values

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        options = {"scale": case.scale, "max_bias": case.max_bias, "out": out["out"]}
        return [backend.soft_max(x["x"], x.get("mask"), sinks=x.get("sinks"), **options)]

    def max_nmse(self, case: Case) -> float:
        # In f32, a logit plus a mask near -2^16 is off by up to 2^-9, and so is its weight.
        rounds = case.mask and (
            case.masking == "sunk" or (case.masking, case.m_prec) == ("lowest", "f16")
        )
        return 1e-6 + (2.0**-18 if rounds else 0)

    def grid(self) -> Iterator[Case]:
        yield from self._upstream_grid(sinks=False, sizes=(16, 1024))
        yield from self.cases(ne=[(16, 2, 32, 1), (32, 2, 32, 1)], mask=1, m_prec="f16", scale=0.1)
        yield from self._upstream_grid(sinks=True, sizes=(16,))
        for type, inplace in product(TYPES, (False, True)):
            options = {"type": type, "ne": [(64, 9, 3, 2), (333, 17, 2, 1)], "inplace": inplace}
            yield from self.cases(**options, sinks=[0, 1])
            yield from self.cases(**options, mask=1, m_prec=TYPES, nr23=(2, 2), max_bias=[0, 8])

    def _upstream_grid(self, sinks: bool, sizes: tuple[int, ...]) -> Iterator[Case]:
        for (mask, max_bias), scale, columns, rows in product(
            ((0, 0), (1, 0), (1, 8)), (1.0, 0.1), sizes, sizes
        ):
            shapes = [((columns, rows, 1, 1), (1, 1)), ((columns - 1, rows - 1, 1, 1), (1, 1))]
            if mask and columns == rows == 16:
                shapes += [((16, 16, 1, 3), (3, 1)), ((15, 15, 1, 1), (2, 3))]
            options = {"mask": mask, "sinks": sinks, "scale": scale, "max_bias": max_bias}
            for m_prec, (ne, nr23) in product(("f32", "f16") if mask else ("f32",), shapes):
                yield self.case(ne=ne, m_prec=m_prec, nr23=nr23, **options)

    def edges(self) -> Iterator[Case]:
        # Wrong only at some widths: two rows of zeros give 1 / width.
        yield from self.cases(
            ne=[(n, 2, 1, 1) for n in range(1, 1101)], pattern="constant", value=0
        )
        widths = [(n, 19, 1, 1) for n in TILE_EDGES]
        yield from self.cases(type=TYPES, ne=widths, mask=1, m_prec="f16", pattern="large")
        shapes = [(7, 33, 2, 1), (113, 5, 2, 2), (513, 6, 1, 1)]
        yield from self.cases(type=TYPES, ne=shapes, sinks=[0, 1], pattern=list(self.patterns))
        yield from self.cases(ne=shapes, scale=[0, -1, 1000], mask=[0, 1], masking="causal")
        # A maximum that starts from 0, or is not subtracted at all.
        yield from self.cases(type=TYPES, ne=shapes, pattern="constant", value=[-1000, 60000])
        yield from self.cases(
            ne=shapes, mask=1, sinks=[0, 1], m_prec=["f32", "f16"], masking=list(MASKINGS)
        )
        # Masks as PyTorch's models write them, and a maximum that starts from a "very low" number.
        yield from self.cases(ne=shapes, mask=1, type=TYPES, m_prec=TYPES, masking="lowest")
        yield from self.cases(
            ne=shapes, mask=[0, 1], masking="causal", pattern="constant", value=[-60000, -1e9]
        )
        yield from self.cases(ne=shapes, pattern="offset", value=-60000)
        # A mask broadcast by division, or on the wrong axis; ALiBi past the last power of two.
        yield from self.cases(
            ne=(9, 3, 2, 3), mask=1, nr23=[(1, 1), (2, 1), (3, 2)], masking=["random", "one_key"]
        )
        heads = [(n, 1) for n in (1, 2, 3, 5, 6, 7, 12, 33)]
        yield from self.cases(ne=(40, 4, 1, 1), mask=1, nr23=heads, max_bias=8, masking="distance")
        # Rows long enough to be split between threads, and more rows than a GPU grid holds.
        long = [(n, 1, 1, 1) for n in (4097, 32769, 200001)] + [(65537, 3, 1, 1)]
        yield from self.cases(ne=long, pattern=["uniform", "outliers", "nan"])
        yield from self.cases(ne=long, mask=1, sinks=[0, 1], masking=["last_key", "empty_rows"])
        yield from self.cases(ne=[(4, 65537, 1, 1), (3, 1, 65537, 1), (0, 3, 1, 1), (5, 0, 2, 1)])
        yield from self.cases(ne=[(200001, 1, 1, 1), (257, 300, 1, 1)], mask=1, repeats=20)
        yield from self.cases(ne=(33, 3, 2, 1), mask=1, far=["x", "mask", "out"])

    def perf(self) -> Iterator[Case]:
        causal = {"mask": 1, "m_prec": "f16", "masking": "causal"}
        yield self.case(ne=(1024, 1024, 1, 1))
        yield self.case(ne=(1024, 1024, 1, 1), **causal)
        yield self.case(ne=(512, 512, 1, 1), nr23=(32, 1), **causal)
        yield self.case(ne=(151936, 1, 1, 1))

    def random(self, rng: np.random.Generator) -> Case:
        mask = chance(rng)
        shape = (extent(rng, 600), extent(rng, 20), extent(rng, 3), extent(rng, 2))
        return self.case(
            type=pick(rng, TYPES),
            ne=(extent(rng, 100_000), extent(rng, 3), 1, 1) if chance(rng, 0.05) else shape,
            mask=mask,
            sinks=chance(rng, 0.3),
            m_prec=pick(rng, TYPES),
            nr23=(extent(rng, 3), extent(rng, 2)),
            scale=pick(rng, (1.0, 0.1, 0.088388, 3.0, -0.5)),
            max_bias=8 * (mask and chance(rng, 0.3)),
            inplace=chance(rng, 0.2),
            masking=pick(rng, MASKINGS) if mask and chance(rng) else "random",
            pattern=pick(rng, self.patterns) if chance(rng) else "uniform",
        )


def _quick_bound(trial: Trial) -> Array:
    (y,) = trial.expected
    terms = min(y.shape[-1], _LONGEST_F32_SUM) if trial.strict else y.shape[-1]
    return y * (2 * FUNCTION + summed(terms))


def _bound(trial: Trial) -> Array:
    """An error in a logit is a relative error of its output, and by its share, of the sum."""
    inputs, y = trial.inputs, with_rank(trial.expected[0], 4)
    x, scale = with_rank(inputs["x"], 4).astype(np.float64), trial.params["scale"]
    if trial.strict and scale > 0 and list(inputs) == ["x"]:  # the maximum can come off first
        x -= x.max(axis=-1, keepdims=True, initial=-np.inf)
    logits = magnitude(x, np.float64) * abs(scale)
    if "mask" in inputs and trial.type_of("mask") != "bool":
        mask = with_rank(inputs["mask"], 4)[:, :, : y.shape[2]]
        logits += repeated(magnitude(mask), *y.shape[:2])
    typical = (logits * y).sum(axis=-1, keepdims=True)
    if "sinks" in inputs:
        typical += magnitude(inputs["sinks"])[:, None, None]
    # A logit is rounded when it is scaled, sloped, masked and shifted by the row's maximum.
    drift = np.minimum(8 * U32 * (logits + typical), 50)
    bound: Array = _quick_bound(trial) + np.minimum(y * np.expm1(drift), 1).reshape(
        trial.node.shape
    )
    return bound


def _excused(trial: Trial, actual: tuple[Array, ...]) -> tuple[Array, ...] | None:
    """A fully masked row may be NaN, as in ggml and PyTorch."""
    if trial.strict or "mask" not in trial.inputs:
        return None
    return (np.isnan(actual[0]) & ~trial.expected[0].any(axis=-1, keepdims=True),)


def _carry(trial: Trial, error: Array) -> Array:
    """A share moves most when its logit goes one way and all the others go the other."""
    (shares,) = trial.expected
    growth = np.exp(abs(trial.params["scale"]) * error)
    sunk = np.maximum(1 - shares.sum(axis=-1, keepdims=True), 0)
    up, down = (g / ((shares / g).sum(axis=-1, keepdims=True) + sunk) for g in (growth, 1 / growth))
    return np.asarray(np.fmin(shares * np.maximum(up - 1, 1 - down), 1))


tolerate("SOFT_MAX", _bound, quick=_quick_bound, excused=_excused, carry=through("x", _carry))
