"""RMS_NORM, NORM, L2_NORM and GROUP_NORM cases."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

import backend
from backend.ops.reduction.norm import by_groups
from testops.cases.rowwise import Rowwise
from testops.judging.carry import through
from testops.judging.rounding import FUNCTION, magnitude, summed
from testops.judging.tolerance import tolerate
from testops.judging.trial import Trial
from testops.spec.layout import Operand, tensor
from testops.spec.params import Flag, Float, Int, Ints, Param, Type
from testops.spec.record import Case, require
from testops.spec.values import Array

_SMALLEST = 2.0**-149  # of f32
_COMMON = (
    Type("type", "f32"),
    Ints("ne", (64, 5, 4, 3)),
    Flag("v", False),
    Float("eps", 1e-6, low=0),
)
_INPLACE = Flag("inplace", False, later=True)


class RmsNorm(Rowwise):
    name = "RMS_NORM"
    params: tuple[Param, ...] = (*_COMMON, Flag("inplace", False))
    patterns = (*Rowwise.patterns, "offset")
    reach = 10.0
    variants: Sequence[Mapping[str, Any]] = (
        {},
        {"eps": 0.1},
        {"eps": 1e-12, "v": True},
        {"eps": 1e-4, "inplace": True},
        {"v": True, "inplace": True},
    )

    def inputs(self, case: Case) -> dict[str, Operand]:
        x = tensor(case.type, *case.ne)
        return {"x": x.view([n // 2 for n in case.ne]) if case.v else x}

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        return [getattr(backend, self.name.lower())(x["x"], case.eps, out=out["out"])]

    def edges(self) -> Iterator[Case]:
        yield from super().edges()
        # Squares that overflow or underflow in f32.
        sizes = {"ne": (70, 3, 1, 1), "pattern": "scaled", "type": ["f32", "bf16"]}
        yield from self.cases(**sizes, value=1e25)
        yield from self.cases(**sizes, value=1e-25, eps=0)
        # A variance taken as mean(x^2) - mean(x)^2 cancels, and a running f32 sum drifts.
        yield from self.cases(ne=[(64, 3, 1, 1), (777, 3, 1, 1)], pattern="offset", value=1000)
        yield self.case(ne=(4096, 1, 1, 1), pattern="constant", value=1000.1)
        yield self.case(ne=(300001, 1, 1, 1), pattern="offset", value=100)


class Norm(RmsNorm):
    name = "NORM"
    params: tuple[Param, ...] = (*_COMMON, Flag("noncontig_rows", False), _INPLACE)
    reach = 1.0
    variants = (*RmsNorm.variants, {"noncontig_rows": True})

    def validate(self, case: Case) -> None:
        super().validate(case)
        require(not (case.v and case.noncontig_rows), "v excludes noncontig_rows")

    def inputs(self, case: Case) -> dict[str, Operand]:
        if case.noncontig_rows:
            columns, rows, *outer = case.ne
            return {"x": tensor(case.type, rows, columns, *outer).permute((1, 0, 2, 3))}
        return super().inputs(case)


class L2Norm(Norm):
    name = "L2_NORM"
    params = (*_COMMON[:2], Float("eps", 1e-12, low=0), _COMMON[2], *Norm.params[-2:])
    variants = (*Norm.variants, {"eps": 10})


class GroupNorm(RmsNorm):
    name = "GROUP_NORM"
    params = (
        Type("type", "f32"),
        Ints("ne", (64, 64, 320, 1)),
        Int("num_groups", 32, low=1),
        Float("eps", 1e-6, low=0),
        Flag("v", False, later=True),
        _INPLACE,
    )
    reach = 1.0
    variants = (
        {"num_groups": 2},
        {"num_groups": 1, "eps": 0.1},
        {"num_groups": 3, "inplace": True},
        {"v": True, "inplace": True},
    )

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        return [backend.group_norm(x["x"], case.num_groups, case.eps, out=out["out"])]

    def edges(self) -> Iterator[Case]:
        yield from super().edges()
        # The last group is short, or empty.
        yield from self.cases(ne=(9, 9, 10, 2), num_groups=[3, 4, 6, 10, 11])
        yield self.case(ne=(70001, 1, 3, 1), num_groups=2)

    def perf(self) -> Iterator[Case]:
        return self.cases(ne=[(64, 64, 320, 1), (9, 9, 1280, 1)])


def _scaling_bound(trial: Trial) -> Array:
    """For a row that is only scaled. Our own error must not grow with its length."""
    (expected,) = trial.expected
    drift = 0 if trial.strict else summed(expected.shape[-1])
    return magnitude(expected, np.float64) * (drift + FUNCTION)


def _centred_bound(trial: Trial, rows: Array) -> Array:
    """The mean's error shifts a row, and its square adds to the variance. Ours is an f64's."""
    x, width = rows.astype(np.float64), rows.shape[-1]
    deviation = np.sqrt(x.var(axis=-1, keepdims=True) + trial.params["eps"])
    size = magnitude(x - x.mean(axis=-1, keepdims=True), np.float64) / deviation
    drift = summed(width + 1, "f64" if trial.strict else "f32")
    shift = (drift * np.abs(x).mean(axis=-1, keepdims=True) + _SMALLEST) / deviation
    bound: Array = shift + size * (drift + FUNCTION + shift**2)
    return bound


def _group_bound(trial: Trial) -> Array:
    return by_groups(trial.node, trial.inputs["x"], partial(_centred_bound, trial))


def _quick_bound(trial: Trial) -> Array:
    return magnitude(trial.expected[0], np.float64) * FUNCTION


def _carry(trial: Trial, error: Array) -> Array:
    """A row's length moves by no more than the length of its errors."""
    op, eps, x = trial.node.op, trial.params["eps"], trial.inputs["x"].astype(np.float64)

    def mean(values: Array) -> Array:
        def of_rows(rows: Array) -> Array:
            return np.broadcast_to(rows.mean(axis=-1, keepdims=True), rows.shape)

        return by_groups(trial.node, values, of_rows) if op == "GROUP_NORM" else of_rows(values)

    slip = np.sqrt(mean(np.square(error)))
    if op in ("NORM", "GROUP_NORM"):
        x, error = x - mean(x), error + mean(error)
    if op == "L2_NORM":
        root = np.sqrt(x.shape[-1])
        length, slip = np.maximum(root * np.sqrt(mean(np.square(x))), eps), root * slip
    else:
        length = np.sqrt(mean(np.square(x)) + eps)
    return np.asarray((error + np.abs(trial.expected[0]) * slip) / np.maximum(length - slip, 0))


def _row_bound(trial: Trial) -> Array:
    return _centred_bound(trial, trial.inputs["x"])


tolerate("RMS_NORM L2_NORM", _scaling_bound, carry=through("x", _carry))
tolerate("NORM", _row_bound, quick=_quick_bound, carry=through("x", _carry))
tolerate("GROUP_NORM", _group_bound, quick=_quick_bound, carry=through("x", _carry))
