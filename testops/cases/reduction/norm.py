"""RMS_NORM and NORM cases."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import backend
from testops.cases.rowwise import Rowwise
from testops.judging.rounding import FUNCTION, magnitude, summed
from testops.judging.tolerance import tolerate
from testops.judging.trial import Trial
from testops.spec.layout import Operand, tensor
from testops.spec.params import Flag, Float, Ints, Type
from testops.spec.record import Case, require
from testops.spec.values import Array

_COMMON = (
    Type("type", "f32"),
    Ints("ne", (64, 5, 4, 3)),
    Flag("v", False),
    Float("eps", 1e-6, low=0),
)


class RmsNorm(Rowwise):
    name = "RMS_NORM"
    params = (*_COMMON, Flag("inplace", False))
    reach = 10.0
    variants: Sequence[Mapping[str, Any]] = (
        {},
        {"eps": 0.1},
        {"eps": 1e-12, "v": True},
        {"eps": 1e-4, "inplace": True},
    )

    def inputs(self, case: Case) -> dict[str, Operand]:
        x = tensor(case.type, *case.ne)
        return {"x": x.view([n // 2 for n in case.ne]) if case.v else x}

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        return [backend.rms_norm(x["x"], case.eps, out=out["out"])]


class Norm(RmsNorm):
    name = "NORM"
    params = (*_COMMON, Flag("noncontig_rows", False))
    patterns = (*Rowwise.patterns, "offset")
    reach = 1.0
    variants = ({}, {"eps": 0.1}, {"eps": 1e-12, "v": True}, {"noncontig_rows": True})

    def validate(self, case: Case) -> None:
        super().validate(case)
        require(not (case.v and case.noncontig_rows), "v excludes noncontig_rows")

    def inputs(self, case: Case) -> dict[str, Operand]:
        if case.noncontig_rows:
            columns, rows, *outer = case.ne
            return {"x": tensor(case.type, rows, columns, *outer).permute((1, 0, 2, 3))}
        return super().inputs(case)

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        return [backend.norm(x["x"], case.eps, out=out["out"])]

    def edges(self) -> Iterator[Case]:
        yield from super().edges()
        # A variance taken as mean(x^2) - mean(x)^2 cancels.
        yield from self.cases(ne=[(64, 3, 1, 1), (777, 3, 1, 1)], pattern="offset", value=1000)


def _rms_norm_bound(trial: Trial) -> Array:
    (expected,) = trial.expected
    return magnitude(expected, np.float64) * (summed(expected.shape[-1]) + FUNCTION)


def _norm_bound(trial: Trial) -> Array:
    """The mean's error shifts the row, and its square adds to the variance."""
    x = trial.inputs["x"].astype(np.float64)
    mean_error = summed(x.shape[-1] + 1) * np.abs(x).mean(axis=-1, keepdims=True)
    shift = mean_error / np.sqrt(x.var(axis=-1, keepdims=True) + trial.params["eps"])
    bound: Array = _rms_norm_bound(trial) + shift + shift**2 * np.abs(trial.expected[0])
    return bound


tolerate("RMS_NORM", _rms_norm_bound)
tolerate("NORM", _norm_bound)
