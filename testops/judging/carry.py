"""How far errors in a node's inputs can move its outputs."""

from collections.abc import Callable, Mapping
from typing import TypeAlias

import numpy as np

from testops.judging.rounding import SPREAD
from testops.judging.trial import Trial
from testops.spec.values import Array

# From the most that each element of some inputs may be off by, the same for each output.
Carry: TypeAlias = Callable[[Trial, Mapping[str, Array]], tuple[Array, ...]]

_DRAWS = 8


def _distances(trial: Trial, **changed: Array) -> list[Array]:
    """How far each output moves: NaN where it ceases to be a number, 0 where it was none."""
    pairs = zip(trial.reference(**changed), trial.expected, strict=True)
    return [np.where(np.isfinite(y), np.abs(moved - y, dtype=float), 0) for moved, y in pairs]


def monotone(trial: Trial, errors: Mapping[str, Array]) -> tuple[Array, ...]:
    """The worst case, for an op whose outputs each read one element of an input, or move the same
    way with all of its elements."""
    totals = [np.zeros(y.shape) for y in trial.expected]
    for name, error in errors.items():
        up, down = (_distances(trial, **{name: trial.inputs[name] + e}) for e in (error, -error))
        for total, ends in zip(totals, zip(up, down, strict=True), strict=True):
            total += np.fmax(*ends)
    return tuple(totals)


def sampled(trial: Trial, errors: Mapping[str, Array]) -> tuple[Array, ...]:
    """For any smooth op: the spread of its outputs when the errors are drawn independently."""
    rng = np.random.default_rng(0)
    squares = [np.zeros(y.shape) for y in trial.expected]
    for _ in range(_DRAWS):
        noisy = {n: trial.inputs[n] + e * rng.standard_normal(e.shape) for n, e in errors.items()}
        for total, distance in zip(squares, _distances(trial, **noisy), strict=True):
            total += np.square(distance)
    return tuple(SPREAD * np.sqrt(total / _DRAWS) for total in squares)


def through_indices(trial: Trial, name: str, doubtful: Array) -> tuple[Array, ...]:
    """No bound holds for an output that depends on an index which rounding may have changed."""
    index = trial.inputs[name]
    other = np.where(doubtful, np.where(index == index.max(), index.min(), index.max()), index)
    return tuple(np.where(d == 0, 0, np.inf) for d in _distances(trial, **{name: other}))
