"""`grad` mode: ggml's backward graph against differences of the float64 reference."""

import faulthandler
import math
import os
import resource
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

import backend
from backend.devices.ggml.backward import Backward
from backend.devices.ggml.device import Device
from testops.judging.rig import Rig
from testops.judging.rounding import FUNCTION, magnitude
from testops.spec.record import Case
from testops.spec.values import Array, Value

MAX_PARAMETERS = 10_000  # as upstream
# Each difference costs two references. So some elements are moved alone, and then all at once.
_SINGLE_ELEMENTS, _DIRECTIONS = 24, 4
_STEP = 2.0**-14
_MAX_SHARE = 1e-2


class Slope(NamedTuple):
    """The loss's derivative as one input moves along one direction."""

    along: str
    expected: float
    actual: float
    bound: float


class _Precision(NamedTuple):
    share: float  # of the gradient's size
    floor: float  # what rounding leaves of a gradient whose terms cancel


def obstacle(case: Case) -> str:
    """Why a case has no gradient to check, if it has none."""
    inputs, outputs = case.record.inputs(case), case.record.outputs(case)
    sizes = [operand.size for operand in inputs.values() if operand.type == "f32"]
    if case.pattern != "uniform" or case.far:
        return "grad takes uniform inputs in ordinary memory"
    if [operand.type for operand in outputs.values()] != ["f32"] or not sum(sizes):
        return "grad takes f32 inputs and one f32 output"
    if any(operand.within for operand in (inputs | outputs).values()):
        return "grad takes operands that do not overlap"
    return f"grad takes at most {MAX_PARAMETERS:,} parameters" * (sum(sizes) > MAX_PARAMETERS)


def _survives(build: Callable[[], object]) -> bool:
    """Which backward passes exist differs by release, and ggml tells only by aborting."""
    child = os.fork()
    if not child:
        status = 0  # any other exception is raised again by the caller's own attempt
        try:
            faulthandler.disable()
            os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
            os.environ["GGML_NO_BACKTRACE"] = "1"
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            build()
        except backend.Unsupported:
            status = 1
        finally:
            os._exit(status)
    return os.waitpid(child, 0)[1] == 0


def slopes(
    case: Case, device: Device, values: Mapping[str, Value], rng: np.random.Generator
) -> Iterator[Slope]:
    """For each input that ggml and the device can differentiate by."""
    rig = Rig(case)
    rig.load(values)
    leaves = {name: backend.constant(rig.views[name]) for name in rig.inputs}
    (output,) = case.record.graph(case, leaves, {name: rig.views[name] for name in rig.outputs})
    # Under equal weights, the gradient of a softmax would be zero.
    weights = rng.uniform(0.5, 1.5, output.size).astype(np.float32)
    share = min(4 * math.sqrt(case.record.max_nmse(case)), _MAX_SHARE)

    def loss(name: str, x: Array) -> float:
        rig.load({**values, name: x})
        (expectation,) = rig.expectations(strict=False).values()
        return float(np.nan_to_num(expectation.values, posinf=0, neginf=0).ravel() @ weights)

    for name, x in values.items():
        build = partial(Backward, device, output, weights, leaves[name])
        if not isinstance(x, np.ndarray) or x.dtype != np.float32 or not _survives(build):
            continue
        if (backward := build()).is_supported():
            rig.load(values)
            gradient, y = backward.gradient(), np.asarray(rig.views[next(iter(rig.outputs))])
            if np.isnan(y).any():  # `test` judges that; a fully masked row may be NaN
                return
            precision = _Precision(share, FUNCTION * float(magnitude(y).max()))
            yield from _differences(name, x, gradient, partial(loss, name), precision, rng)


def _differences(
    name: str,
    x: Array,
    gradient: Array,
    loss: Callable[[Array], float],
    precision: _Precision,
    rng: np.random.Generator,
) -> Iterator[Slope]:
    directions = {
        f"all of {name}, draw {i}": rng.choice((-1, 1), x.shape) for i in range(_DIRECTIONS)
    }
    for flat in rng.permutation(x.size)[:_SINGLE_ELEMENTS]:
        position = list(map(int, np.unravel_index(flat, x.shape)))
        directions[f"{name}{position}"] = (np.arange(x.size) == flat).reshape(x.shape)
    steps = _STEP * np.maximum(np.abs(x, dtype=float), 1 / 16)
    centre, typical = loss(x), math.sqrt(np.mean(np.square(gradient, dtype=float)))
    for along, direction in directions.items():
        ahead, behind = ((x + sign * steps * direction).astype(np.float32) for sign in (1, -1))
        moved = np.subtract(ahead, behind, dtype=float)
        rise, fall = loss(ahead) - centre, centre - loss(behind)
        length = float(np.linalg.norm(moved))
        rounding = precision.share * float(np.linalg.norm((np.abs(gradient) + typical) * moved))
        rounding += precision.floor * _STEP * float(np.linalg.norm(direction))
        # At a kink the two one-sided differences disagree, and any slope between them is right.
        bound = rounding + abs(rise - fall) + 2.0**-44 * abs(centre)
        yield Slope(
            along, (rise + fall) / length, float(np.sum(gradient * moved)) / length, bound / length
        )
