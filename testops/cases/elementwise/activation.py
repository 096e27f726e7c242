"""SILU, GELU, SWIGLU and GEGLU cases."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import backend
from testops.cases.rowwise import Rowwise, window
from testops.judging.carry import monotone
from testops.judging.rounding import FUNCTION, UNDERFLOW, UNIT, magnitude
from testops.judging.tolerance import tolerate
from testops.judging.trial import Trial
from testops.spec.layout import Operand, tensor
from testops.spec.params import Flag, Ints, Param, Type, Word
from testops.spec.record import Case, require
from testops.spec.values import Array


class Activation(Rowwise):
    params: tuple[Param, ...] = (
        Type("type", "f32"),
        Ints("ne_a", (128, 2, 2, 2)),
        Flag("v", False),
    )
    extents = "ne_a"
    reach = 150.0
    variants: Sequence[Mapping[str, Any]] = ({}, {"v": True})

    def __init__(self, name: str, function: Callable[..., backend.Tensor]) -> None:
        self.name, self.function = name, function

    def inputs(self, case: Case) -> dict[str, Operand]:
        return {"x": window(case.type, case.ne_a, (3, 2, 5, 4) if case.v else (1, 1, 1, 1))}

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        return [self.function(x["x"], out=out["out"])]


class Gated(Activation):
    params = (*Activation.params, Flag("swapped", False), Word("split", False, later=True))
    variants = ({"split": True}, {"split": True, "v": True}, {}, {"swapped": True, "v": True})

    def validate(self, case: Case) -> None:
        super().validate(case)
        require(case.split or case.ne_a[0] % 2 == 0, "without split, ne_a[0] is even")

    def inputs(self, case: Case) -> dict[str, Operand]:
        x = window(case.type, case.ne_a, (3 if case.v else 1, 1, 1, 1))
        return {"x": x, "up": x} if case.split else {"x": x}

    def outputs(self, case: Case) -> dict[str, Operand]:
        columns, *outer = case.ne_a
        return {"out": tensor(case.type, columns if case.split else columns // 2, *outer)}

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        return [self.function(x["x"], x.get("up"), swapped=case.swapped, out=out["out"])]

    def shaped(self, shapes: list[tuple[int, ...]], **choices: Any) -> Iterator[Case]:
        if not choices.get("split"):  # a row holds both halves
            shapes = [(columns + columns % 2, *outer) for columns, *outer in shapes]
        return super().shaped(shapes, **choices)


def _activation_error(trial: Trial, x: Array) -> Array:
    """Each is x times a factor from 0 to 1. ggml's CPU looks GELU up in a table of f16."""
    if trial.strict:
        return magnitude(x, np.float64) * FUNCTION
    tabled = trial.node.op in ("GELU", "GEGLU") and trial.type == "f32"
    type = "f16" if tabled else trial.type
    return magnitude(x, np.float64) * (FUNCTION + 3 * UNIT[type]) + 2 * UNDERFLOW[type]


def _gated_bound(trial: Trial) -> Array:
    bound: Array = _activation_error(trial, trial.inputs["gate"]) * magnitude(trial.inputs["up"])
    return bound


tolerate("SILU GELU", lambda trial: _activation_error(trial, trial.inputs["x"]), carry=monotone)
tolerate("SWIGLU GEGLU", _gated_bound, carry=monotone)
