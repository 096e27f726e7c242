"""SILU, GELU, SWIGLU and GEGLU cases."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import backend
from testops.case import Case
from testops.cases.rowwise import Rowwise, window
from testops.inputs import Array
from testops.layout import Operand, tensor
from testops.op import Trial, require
from testops.params import Flag, Ints, Param, Type, Word
from testops.rounding import FUNCTION, UNDERFLOW, UNIT, magnitude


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

    def bound(self, trial: Trial) -> Array:
        return self.activation_error(trial, trial.inputs["x"])

    def activation_error(self, trial: Trial, x: Array) -> Array:
        """Each is x times a factor from 0 to 1. ggml's CPU looks GELU up in a table of f16."""
        if trial.strict:
            return magnitude(x, np.float64) * FUNCTION
        tabled = self.name in ("GELU", "GEGLU") and trial.case.type == "f32"
        type = "f16" if tabled else trial.case.type
        return magnitude(x, np.float64) * (FUNCTION + 3 * UNIT[type]) + 2 * UNDERFLOW[type]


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

    def bound(self, trial: Trial) -> Array:
        case, inputs, _, _ = trial
        pair = [inputs["x"], inputs["up"]] if case.split else np.split(inputs["x"], 2, axis=-1)
        gate, up = pair[::-1] if case.swapped else pair
        bound: Array = self.activation_error(trial, gate) * magnitude(up)
        return bound

    def shaped(self, shapes: list[tuple[int, ...]], **choices: Any) -> Iterator[Case]:
        if not choices.get("split"):  # a row holds both halves
            shapes = [(columns + columns % 2, *outer) for columns, *outer in shapes]
        return super().shaped(shapes, **choices)
