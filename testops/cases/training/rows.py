"""SILU_BACK, SIGMOID_BACK, RMS_NORM_BACK, SOFT_MAX_BACK and SLEEP cases."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import backend
from testops.cases.rowwise import TYPES, Rowwise
from testops.judging.carry import monotone
from testops.judging.rounding import FUNCTION, U32, UNDERFLOW, magnitude, summed
from testops.judging.tolerance import exact, tolerate
from testops.judging.trial import Trial
from testops.spec.layout import Operand, tensor
from testops.spec.params import Flag, Float, Int, Ints, Type
from testops.spec.record import Case
from testops.spec.values import Array

_SHAPE = (Type("type", "f32"), Ints("ne", (64, 5, 4, 3)))
_INPLACE = Flag("inplace", False, True)  # as ggml's allocator may arrange it


class _Alike(Rowwise):
    """Its sources have one shape, and `passed` are arguments of its function."""

    passed: tuple[str, ...] = ()
    variants: Sequence[Mapping[str, Any]] = ({}, {"inplace": True})

    def inputs(self, case: Case) -> dict[str, Operand]:
        return dict.fromkeys(backend.OPS[self.name].sources, tensor(case.type, *case.ne))

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        arguments = {name: case.params[name] for name in self.passed}
        return [getattr(backend, self.name.lower())(**x, **arguments, out=out["out"])]


class SiluBack(_Alike):
    name = "SILU_BACK"
    params = (*_SHAPE, Float("eps", 1e-6), _INPLACE)  # upstream prints an eps that nothing reads


class SigmoidBack(_Alike):
    name = "SIGMOID_BACK"
    params = (*_SHAPE, _INPLACE)


class RmsNormBack(_Alike):
    name = "RMS_NORM_BACK"
    params = (*_SHAPE, Float("eps", 1e-6, low=0), _INPLACE)
    passed = ("eps",)
    reach = 10.0
    variants = ({}, {"eps": 0}, {"eps": 10}, {"inplace": True})


class SoftMaxBack(_Alike):
    name = "SOFT_MAX_BACK"
    params = (*_SHAPE, Float("scale", 1.0), Float("max_bias", 0.0, low=0), _INPLACE)
    passed = ("scale", "max_bias")
    variants = ({}, {"scale": 0.1}, {"max_bias": 8}, {"inplace": True})


class Sleep(_Alike):
    name = "SLEEP"
    params = (*_SHAPE, Int("us", 100, high=10**7))
    variants = ({"us": 10}, {"us": 0})

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        return [backend.sleep(x["x"], case.us, out=out["out"])]

    def max_nmse(self, case: Case) -> float:
        return 0

    def edges(self) -> Iterator[Case]:
        """A device that returns before it has finished shows in a long wait."""
        return self.cases(type=TYPES, us=5000)

    def perf(self) -> Iterator[Case]:
        return self.cases(us=1000)


def _sizes(trial: Trial) -> Iterator[Array]:
    return (magnitude(x, np.float64) for x in trial.inputs.values())


def _activation_bound(trial: Trial) -> Array:
    """One less the sigmoid is good to a unit of 1, however small it is."""
    grad, size = _sizes(trial)
    x = trial.inputs["x"].astype(np.float64)
    sigmoid = np.exp(-np.logaddexp(0, -x)) * (FUNCTION + 2 * U32 * size * (x < 0))
    slope = 1 + size if trial.node.op == "SILU_BACK" else 1
    return np.asarray(grad * slope * (sigmoid + UNDERFLOW["f32"]))


def _rms_norm_bound(trial: Trial) -> Array:
    grad, x = _sizes(trial)
    count = x.shape[-1]
    square = (x * x).sum(axis=-1, keepdims=True) / count + trial.params["eps"]
    along = x * (x * grad).sum(axis=-1, keepdims=True) / count / square
    share = summed(count) + FUNCTION
    return np.asarray((magnitude(trial.expected[0]) + 2 * along / np.sqrt(square)) * share)


def _soft_max_bound(trial: Trial) -> Array:
    grad, y = _sizes(trial)
    along = (y * grad).sum(axis=-1, keepdims=True)
    difference = 3 * U32 * (grad + along) + summed(y.shape[-1]) * along
    return np.asarray(abs(trial.params["scale"]) * y * difference)


tolerate("SILU_BACK SIGMOID_BACK", _activation_bound, carry=monotone)
tolerate("RMS_NORM_BACK", _rms_norm_bound)
tolerate("SOFT_MAX_BACK", _soft_max_bound)
tolerate("SLEEP", exact, carry=monotone)
