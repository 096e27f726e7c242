"""ROPE cases."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import backend
from testops.cases.rowwise import TYPES, Rowwise, window
from testops.data.inputs import uniform
from testops.judging.rounding import FUNCTION, U32, magnitude
from testops.judging.tolerance import tolerate
from testops.judging.trial import Trial
from testops.spec.layout import Operand, tensor
from testops.spec.params import Flag, Float, Int, Ints, Type, UnknownParameter
from testops.spec.record import Case, require
from testops.spec.values import Array, Value

_NORMAL, _NEOX = 0, 2
_YARN = {"fs": 0.25, "ef": 1.0, "af": 1.1, "n_ctx_orig": 4096, "beta_fast": 32.0}


class Rope(Rowwise):
    name = "ROPE"
    params = (
        Type("type", "f32"),
        Ints("ne_a", (10, 5, 3, 1)),
        Int("n_dims", 10),
        Int("mode", _NORMAL),
        Int("n_ctx", 512, low=1),
        Float("fs", 1.0, low=1e-6, high=1e6),
        Float("ef", 0.0, low=0, high=1),
        Float("af", 1.0),
        Flag("ff", False),
        Int("v", 0, high=2),
        Flag("inplace", False),
        Int("n_offs", 0, later=True),
        Int("n_ctx_orig", 0, later=True),
        Float("freq_base", 10000.0, later=True, low=2),
        Float("beta_fast", 1.0, later=True, low=1e-6),
        Flag("truncate", True, later=True),
    )
    extents = "ne_a"
    axes = ("batch", "token", "head", "column")
    variants = tuple(
        {"mode": mode, **others}
        for others in (
            {},
            {"ff": True, "v": 1},
            {"fs": 1.4245, "ef": 0.7465, "af": 1.4245, "v": 2},
            {"freq_base": 500000.0, "n_ctx": 131072, "inplace": True},
            {**_YARN, "ff": True, "n_ctx": 16384},
        )
        for mode in (_NORMAL, _NEOX)
    )

    def validate(self, case: Case) -> None:
        super().validate(case)
        if case.mode not in (_NORMAL, _NEOX) or case.n_offs or not case.truncate:
            raise UnknownParameter(
                "only modes 0 and 2 of ROPE, with n_offs=0 and truncate=1, exist"
            )
        require(
            case.n_dims % 2 == 0 and case.n_dims <= case.ne_a[0],
            "n_dims is even and at most ne_a[0]",
        )

    def inputs(self, case: Case) -> dict[str, Operand]:
        x = window(case.type, case.ne_a, ((1, 1, 1, 1), (2, 4, 3, 1), (2, 1, 1, 1))[case.v])
        if case.v == 2:  # the second half of each row
            x = x.view(case.ne_a, case.ne_a[0] * x.strides[-1])
        operands = {"x": x, "positions": tensor("i32", case.ne_a[2])}
        if case.ff:
            operands["freq_factors"] = tensor("f32", case.n_dims // 2)
        return operands

    def values(self, case: Case, rng: np.random.Generator) -> dict[str, Value]:
        values = {
            "x": self.draw(case, rng, self.inputs(case)["x"]),
            "positions": rng.integers(case.n_ctx, size=case.ne_a[2], dtype=np.int32),
        }
        if case.ff:
            values["freq_factors"] = uniform(rng, "f32", [case.n_dims // 2], 0.9, 1.1)
        return values

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        result = backend.rope(
            x["x"],
            x["positions"],
            n_dims=case.n_dims,
            neox=case.mode == _NEOX,
            freq_factors=x.get("freq_factors"),
            n_ctx_orig=case.n_ctx_orig,
            freq_base=case.freq_base,
            freq_scale=case.fs,
            ext_factor=case.ef,
            attn_factor=case.af,
            beta_fast=case.beta_fast,
            beta_slow=1.0,
            out=out["out"],
        )
        return [result]

    def max_nmse(self, case: Case) -> float:
        return max(1e-7, float(case.n_ctx * 2 * U32) ** 2)

    def shaped(self, shapes: list[tuple[int, ...]], **choices: Any) -> Iterator[Case]:
        for shape in shapes:
            yield from super().shaped([shape], n_dims=shape[0] // 2 * 2, **choices)

    def grid(self) -> Iterator[Case]:
        yield from super().grid()
        yield from self.cases(
            type=TYPES, ne_a=(80, 8, 5, 2), n_dims=[2, 20, 32, 78], mode=[_NORMAL, _NEOX], af=1.3
        )

    def perf(self) -> Iterator[Case]:
        return self.shaped([(128, 32, 512, 1), (128, 32, 1, 1)], mode=[_NORMAL, _NEOX])


def _bound(trial: Trial) -> Array:
    """An angle is an f32, perhaps built by multiplying once for each pair before it."""
    p, x = trial.params, trial.inputs["x"]
    n_dims, stretch = p["n_dims"], p["freq_scale"]
    roundings = 8 + n_dims / math.log(p["freq_base"])
    positions = magnitude(trial.inputs["positions"], np.float64)[:, None, None]
    angle_error = positions * (max(stretch, 1) * roundings * U32)
    gain = abs(p["attn_factor"]) * (1 + 0.1 * abs(math.log(stretch)))
    rotated = magnitude(x[..., :n_dims], np.float64)
    if p["neox"]:
        partners = np.roll(rotated, n_dims // 2, axis=-1)
    else:
        partners = rotated[..., np.arange(n_dims) ^ 1]
    bound = np.zeros(x.shape)
    bound[..., :n_dims] = (rotated + partners) * gain * (angle_error + FUNCTION)
    return bound


tolerate("ROPE", _bound)
