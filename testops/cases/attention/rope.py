"""ROPE and ROPE_BACK cases."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

import backend
from backend.ops.attention.rotation import Mode, pair_positions, pair_slices
from testops.cases.rowwise import TYPES, Rowwise, window
from testops.data.inputs import chance, extent, pick, uniform
from testops.judging.carry import through
from testops.judging.rounding import FUNCTION, U32, magnitude
from testops.judging.tolerance import tolerate
from testops.judging.trial import Trial
from testops.spec.layout import Operand, tensor
from testops.spec.params import Flag, Float, Int, Ints, Type
from testops.spec.record import Case, require
from testops.spec.values import Array, Value

MODES = [int(mode) for mode in Mode]
_NORMAL, _NEOX, _MULTI, _VISION, _INTERLEAVED = MODES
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
        # The rest are ours.
        Ints("sections", (0, 0, 0, 0), later=True),  # all zeros: upstream's
        Flag("negative", False, later=True),  # positions, as in a cache shift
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
            {**_YARN, "truncate": False, "negative": True, "v": 1, "inplace": True},
        )
        for mode in (_NORMAL, _NEOX)
    )

    def validate(self, case: Case) -> None:
        super().validate(case)
        require(case.mode in MODES, f"mode is one of {MODES}")
        require(
            case.n_dims % 2 == case.n_offs % 2 == 0 and case.n_offs + case.n_dims <= case.ne_a[0],
            "n_dims and n_offs are even, and add up to at most ne_a[0]",
        )
        sections = _sections(case)
        require(sections is None or any(sections), "n_dims is too small to have sections")
        if sections and case.mode == _VISION:
            whole = case.n_dims == case.ne_a[0] and case.n_dims % 4 == 0
            require(whole, "in mode 24, n_dims is ne_a[0], and a multiple of 4")
            require(0 not in sections[: np.count_nonzero(sections)], "empty sections come last")

    def inputs(self, case: Case) -> dict[str, Operand]:
        x = window(case.type, case.ne_a, ((1, 1, 1, 1), (2, 4, 3, 1), (2, 1, 1, 1))[case.v])
        if case.v == 2:  # the second half of each row
            x = x.view(case.ne_a, case.ne_a[0] * x.strides[-1])
        operands = {"x": x, "positions": tensor("i32", case.ne_a[2], *[4] * (case.mode >= _MULTI))}
        if case.ff:
            operands["freq_factors"] = tensor("f32", case.n_dims // 2)
        return operands

    def values(self, case: Case, rng: np.random.Generator) -> dict[str, Value]:
        operands, low = self.inputs(case), -case.n_ctx * case.negative
        values = {
            "x": self.draw(case, rng, operands["x"]),
            "positions": rng.integers(low, case.n_ctx, operands["positions"].shape, np.int32),
        }
        if case.ff:
            values["freq_factors"] = uniform(rng, "f32", [case.n_dims // 2], 0.9, 1.1)
        return values

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        result = getattr(backend, self.name.lower())(
            x["x"],
            x["positions"],
            n_dims=case.n_dims // (2 if case.mode == _VISION else 1),
            offset=case.n_offs,
            sections=_sections(case),
            interleaved=case.mode == _INTERLEAVED,
            vision=case.mode == _VISION,
            truncate=case.truncate,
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

    def shaped(self, shapes: Sequence[tuple[int, ...]], **choices: Any) -> Iterator[Case]:
        for shape in shapes:
            yield from super().shaped([shape], n_dims=shape[0] // 2 * 2, **choices)

    def grid(self) -> Iterator[Case]:
        yield from super().grid()
        yield from self.cases(
            type=TYPES, ne_a=(80, 8, 5, 2), n_dims=[2, 20, 32, 78], mode=[_NORMAL, _NEOX], af=1.3
        )
        head = partial(self.cases, ne_a=(128, 3, 5, 2), n_dims=128)
        for variant in self.variants[::2]:
            yield from head(**{**variant, "type": ["f32", "f16"], "mode": MODES[2:]})
        # Qwen2-VL, Qwen3-VL, Qwen3.5; sections that repeat, and that use every axis.
        yield from head(mode=_MULTI, sections=(16, 24, 24, 0))
        yield from head(mode=_INTERLEAVED, sections=(24, 20, 20, 0))
        yield from head(ne_a=(256, 2, 5, 1), n_dims=64, mode=_INTERLEAVED, sections=(11, 11, 10, 0))
        yield from head(mode=MODES[2:], sections=[(3, 5, 2, 1), (7, 2, 0, 0)], ff=[0, 1])
        yield from head(mode=[_MULTI, _INTERLEAVED], sections=(0, 9, 0, 4))
        shifted = [mode for mode in MODES if mode != _VISION]
        yield from head(n_dims=24, mode=shifted, n_offs=[2, 32, 104], inplace=[0, 1], ff=1)

    def edges(self) -> Iterator[Case]:
        yield from super().edges()
        head = partial(self.cases, ne_a=(72, 3, 5, 1), n_dims=72, mode=MODES)
        yield from head(type=["f32", "f16"], negative=1)
        yield from head(type=["f32", "f16"], v=[1, 2], inplace=1)

    def perf(self) -> Iterator[Case]:
        return self.shaped(
            [(128, 32, 512, 1), (128, 32, 1, 1)], mode=[_NORMAL, _NEOX, _INTERLEAVED]
        )

    def random(self, rng: np.random.Generator) -> Case:
        case, mode = super().random(rng), pick(rng, MODES)
        if case.n_dims < 4 or chance(rng, 0.3):
            return case
        width = case.n_dims // 4 * 4
        n_dims = width if mode == _VISION else 2 * extent(rng, width // 2)
        sections = [extent(rng, width // 4) for _ in range(4)] if mode >= _MULTI else [0] * 4
        return case.replace(
            mode=mode,
            ne_a=(width, *case.ne_a[1:]),
            n_dims=n_dims,
            n_offs=2 * rng.integers((width - n_dims) // 2 + 1),
            sections=sections,
        )


class RopeBack(Rope):
    name = "ROPE_BACK"


def _sections(case: Case) -> tuple[int, ...] | None:
    if case.mode < _MULTI:
        return None
    axes = 2 if case.mode == _VISION else 3
    upstream = (case.n_dims // (4 if case.mode == _VISION else 3),) * axes + (0,) * (4 - axes)
    return case.sections if any(case.sections) else upstream


def _bound(trial: Trial) -> Array:
    """An angle is an f32, perhaps built by multiplying once for each pair before it.

    SIM0 and CPU find it in f64, and round only what is left after the whole turns.
    """
    p, x = trial.params, trial.inputs["x"]
    n_dims, stretch = p["n_dims"], p["freq_scale"]
    roundings = 8 + n_dims / math.log(p["freq_base"])
    positions = pair_positions(p, magnitude(trial.inputs["positions"], np.float64))
    angle_error = positions * (max(stretch, 1) * roundings * U32)
    if trial.strict:
        angle_error = positions * (max(stretch, 1) * (roundings + n_dims) * 2.0**-52) + 4 * U32
    gain = abs(p["attn_factor"]) * (1 + 0.1 * abs(math.log(stretch)))
    first, second = pair_slices(p)
    sizes = magnitude(x[..., first], np.float64) + magnitude(x[..., second], np.float64)
    bound = np.zeros(x.shape)
    bound[..., first] = bound[..., second] = sizes * gain * (angle_error + FUNCTION)
    return bound


def _carry(trial: Trial, error: Array) -> Array:
    """The op is linear, so each half of the pairs' errors is turned by itself."""
    seconds, where = np.zeros(error.shape), pair_slices(trial.params)[1]
    seconds[..., where] = error[..., where]
    first, second = (np.abs(trial.reference(x=each)[0]) for each in (error - seconds, seconds))
    return np.asarray(first + second)


tolerate("ROPE ROPE_BACK", _bound, carry=through("x", _carry))
