"""UPSCALE cases."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

import backend
from backend import Tensor
from backend.ops.window.resize import MODES, filter_taps, filtered, nearest
from testops.cases.movement.moving import LAYOUT_PARAMS, Moving, random_extents
from testops.data.inputs import chance, pick
from testops.judging.rounding import U32, magnitude, summed
from testops.judging.tolerance import tolerate
from testops.judging.trial import Trial
from testops.spec.layout import Operand, tensor
from testops.spec.params import FLOAT_TYPES, Choice, Flag, Int, Ints, Type
from testops.spec.record import Case, require
from testops.spec.values import Array

_MODES = [*MODES, *(f"{mode}|align_corners" for mode in MODES), "bilinear|antialias"]
_NUMBERED_MODES = {"257": "bilinear|align_corners", "513": "bilinear|antialias"}
_EXTENTS = Ints("ne", (9, 6, 3, 2))


class Upscale(Moving):
    name = "UPSCALE"
    params = (
        Type("type", "f32"),
        _EXTENTS,
        Ints("ne_tgt", (20, 11, 3, 2)),
        Choice("mode", "nearest", choices=tuple(_MODES[1:])),
        Ints("permute", (0, 1, 2, 3), later=True),
        *LAYOUT_PARAMS,
    )
    types, sizes = FLOAT_TYPES, ("f32", "f16")

    def translate(self, settings: dict[str, str]) -> dict[str, str]:
        """Upstream also gives a factor for two axes; older releases print the flags apart."""
        settings = dict(settings)
        mode, flags = settings.get("mode", "nearest"), settings.pop("flags", "none")
        settings["mode"] = _NUMBERED_MODES.get(mode, mode) + f"|{flags}" * (flags.lower() != "none")
        if "scale_factor" in settings:
            factor = Int("scale_factor", 2).read(settings.pop("scale_factor"))
            transposed = Flag("transpose", False).read(settings.pop("transpose", "0"))
            ne = _EXTENTS.read(settings["ne"]) if "ne" in settings else _EXTENTS.default
            order = (1, 0, 2, 3) if transposed else (0, 1, 2, 3)
            target = [ne[axis] * (factor if axis < 2 else 1) for axis in order]
            settings |= {"ne_tgt": _EXTENTS.format(target), "permute": _EXTENTS.format(order)}
        return settings

    def validate(self, case: Case) -> None:
        require(case.type in FLOAT_TYPES, "type is f32, f16 or bf16")
        require(all(case.ne) or not all(case.ne_tgt), "there are elements to resample")

    def sources(self, case: Case) -> dict[str, Operand]:
        return {"x": tensor(case.type, *case.ne).permute(case.permute)}

    def shape(self, case: Case, *sources: Operand) -> Sequence[int]:
        return tuple(case.ne_tgt[::-1])

    def apply(self, case: Case, out: Any, *sources: Tensor) -> Tensor:
        mode, *flags = case.mode.split("|")
        return backend.interpolate(
            sources[0], case.ne_tgt[::-1], mode, **dict.fromkeys(flags, True), out=out
        )

    def samples(self) -> Iterator[Case]:
        yield self.case(mode="bilinear")
        targets = [(18, 12, 3, 2), (20, 11, 7, 3), (4, 5, 2, 1), (1, 1, 3, 2)]
        yield from self.cases(ne_tgt=targets, mode=_MODES)
        yield from self.cases(mode=_MODES, permute=[(1, 0, 2, 3), (2, 0, 1, 3)])

    def edges(self) -> Iterator[Case]:
        sizes = [(1, 1, 1, 1), (48, 50, 1, 1), (1100, 3, 1, 1)]
        yield from self.cases(ne=sizes, ne_tgt=[(1040, 39, 1, 1), (3, 2, 1, 1)], mode=_MODES)

    def perf(self) -> Iterator[Case]:
        yield from self.cases(ne=(256, 256, 3, 1), ne_tgt=(512, 512, 3, 1), mode=list(MODES))
        yield self.case(ne=(512, 512, 3, 1), ne_tgt=(224, 224, 3, 1), mode="bilinear|antialias")

    def drawn(self, rng: np.random.Generator) -> dict[str, Any]:
        ne, target = random_extents(rng), random_extents(rng)
        outer = target[2:] if chance(rng) else ne[2:]
        return {"ne": ne, "ne_tgt": (*target[:2], *outer), "mode": pick(rng, _MODES)}


def _resized_axes(trial: Trial) -> list[tuple[int, int, int]]:
    old, new = trial.inputs["x"].shape, trial.expected[0].shape
    return [(axis, old[axis], new[axis]) for axis in range(-len(old), 0) if old[axis] != new[axis]]


def _bound(trial: Trial) -> Array | None:
    """The roundings of the weights and the sums. Other backends also find each position in f32,
    which moves each weight by as much, even one of 0 beside the window."""
    if MODES[trial.params["mode"]] == "nearest" or not trial.expected[0].size:
        return None
    sizes = magnitude(trial.inputs["x"], np.float64)
    errors = np.zeros(sizes.shape)
    for axis, old, new in _resized_axes(trial):
        index, weights = filter_taps(trial.params, axis, old, new)
        slips = np.abs(weights) * summed(index.shape[1] + 2) * (axis >= -2)
        carried = filtered(errors, axis, index, np.abs(weights))
        if not trial.strict and axis >= -2:
            wider = np.hstack([index[:, :1] - 1, index, index[:, -1:] + 1]).clip(0, old - 1)
            shift = 4 * U32 * (wider + 4) / max(index.shape[1] // 4, 1)
            carried += filtered(sizes, axis, wider, shift)
        errors = carried + filtered(sizes, axis, index, slips)
        sizes = filtered(sizes, axis, index, np.abs(weights))
    return errors


def _excused(trial: Trial, actual: tuple[Array, ...]) -> tuple[Array, ...] | None:
    """What is not finite may be NaN. In other backends it spreads through weights of 0, and the
    nearest element may be the one before where a position falls exactly on a boundary."""
    x, (expected,) = trial.inputs["x"], trial.expected
    excused = ~np.isfinite(actual[0]) & (
        ~np.isfinite(expected) if trial.strict else not np.isfinite(x).all()
    )
    if MODES[trial.params["mode"]] != "nearest":
        return (excused,)
    choices = []
    for axis, old, new in [] if trial.strict else _resized_axes(trial):
        index, remainder = nearest(trial.params, axis, old, new)
        early = np.maximum(index - (remainder == 0), 0)
        choices.append([(index, axis), (early, axis)])
    excused = np.zeros(expected.shape, bool)
    for choice in product(*choices) if choices and not np.array_equal(actual[0], expected) else ():
        taken = x
        for index, axis in choice:
            taken = taken.take(index, axis)
        excused |= taken.astype(actual[0].dtype) == actual[0]
    return (excused,)


tolerate("UPSCALE", _bound, excused=_excused)
