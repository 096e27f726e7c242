"""How far errors in a node's inputs can move its outputs."""

import math
from collections.abc import Callable, Mapping
from itertools import product
from typing import NamedTuple

import numpy as np

from testops.judging.rounding import SPREAD, magnitude
from testops.judging.trial import Trial
from testops.spec.values import Array

# From the most that each element of some inputs may be off by, the same for each output.
type Worst = Callable[[Trial, Mapping[str, Array]], tuple[Array, ...]]


class Error(NamedTuple):
    """Of each element of a tensor."""

    worst: Array
    # A sum of such errors stays within the root of the sum of the squares of these. For a rounding
    # that is SPREAD times `worst`. For a sum it is `worst`, which has that factor in it already.
    spread: Array


class Pooled(NamedTuple):
    """The carry of an op that adds up many inexact elements, whose errors mostly cancel."""

    rule: Callable[[Trial, Mapping[str, Error]], tuple[Array, ...]]


type Carry = Worst | Pooled

_DRAWS = 8
_MAX_SQUARED = 2**24  # elements of a factor
_ONE_ROW_EACH = ("GET_ROWS", "MUL_MAT_ID", "ADD_ID")


def _distances(trial: Trial, **changed: Array) -> list[Array]:
    """How far each output moves: NaN where it ceases to be a number, 0 where it was none."""
    pairs = zip(trial.reference(**changed), trial.expected, strict=True)
    return [np.where(np.isfinite(y), np.abs(moved - y, dtype=float), 0) for moved, y in pairs]


def monotone(trial: Trial, errors: Mapping[str, Array]) -> tuple[Array, ...]:
    """The worst case, for an op whose outputs each read one element of an input, or move the same
    way with all of its elements."""
    ends = [(trial.inputs[name] + e, trial.inputs[name] - e) for name, e in errors.items()]
    worst: list[Array] = []
    for corner in product(*ends):
        moved = _distances(trial, **dict(zip(errors, corner, strict=True)))
        worst = list(map(np.fmax, worst, moved, strict=False)) if worst else moved
    if any(np.isinf(e).any() for e in errors.values()):  # a function may be 0 at both infinities
        holes = {n: np.where(np.isinf(e), np.nan, trial.inputs[n]) for n, e in errors.items()}
        worst = list(map(np.add, worst, _distances(trial, **holes), strict=False))
    return tuple(worst)


def _sampled(trial: Trial, errors: Mapping[str, Error]) -> tuple[Array, ...]:
    """For any smooth op: how its outputs spread when the errors are drawn independently, or how far
    they move when all shift or all stretch the inputs."""
    rng, inputs = np.random.default_rng(0), trial.inputs
    squares = [np.zeros(y.shape) for y in trial.expected]
    for _ in range(_DRAWS):
        noise = {
            n: e.spread / SPREAD * rng.standard_normal(e.spread.shape) for n, e in errors.items()
        }
        distances = _distances(trial, **{n: inputs[n] + each for n, each in noise.items()})
        for total, distance in zip(squares, distances, strict=True):
            total += np.square(distance)
    shifted = _distances(trial, **{n: inputs[n] + e.worst for n, e in errors.items()})
    stretched = _distances(
        trial, **{n: inputs[n] + np.copysign(e.worst, inputs[n]) for n, e in errors.items()}
    )
    return tuple(
        np.maximum(SPREAD * np.sqrt(total / _DRAWS), np.maximum(*agreeing))
        for total, *agreeing in zip(squares, shifted, stretched, strict=True)
    )


def _bilinear(trial: Trial, errors: Mapping[str, Error]) -> tuple[Array, ...]:
    """For an op whose outputs are sums of products of its first two sources."""
    first, second = list(trial.stored)[:2]
    if any(math.prod(trial.stored[name].shape) > _MAX_SQUARED for name in (first, second)):
        return _sampled(trial, errors)
    total = np.zeros(trial.expected[0].shape)
    for name, error in errors.items():
        other = second if name == first else first
        sizes = magnitude(trial.inputs[other], np.float64)
        if other in errors:
            sizes += errors[other].worst
        (squares,) = trial.reference(**{name: np.square(error.spread), other: np.square(sizes)})
        likely = np.sqrt(squares)
        for agreeing in (error.worst, np.copysign(error.worst, trial.inputs[name])):
            likely = np.maximum(likely, np.abs(trial.reference(**{name: agreeing})[0]))
        total += np.fmin(likely, trial.reference(**{name: error.worst, other: sizes})[0])
    return (total,)


sampled, bilinear = Pooled(_sampled), Pooled(_bilinear)


def through(name: str, rule: Callable[[Trial, Array], Array]) -> Worst:
    """A carry with a rule for one source. The others, which are seldom inexact, are sampled."""

    def carry(trial: Trial, errors: Mapping[str, Array]) -> tuple[Array, ...]:
        total = rule(trial, errors[name]) if name in errors else np.zeros(())
        if rest := {n: Error(e, SPREAD * e) for n, e in errors.items() if n != name}:
            total = total + _sampled(trial, rest)[0]
        return (total,)

    return carry


def choice(trial: Trial, errors: Mapping[str, Array]) -> tuple[Array, ...]:
    """For positions in order of size: no bound holds for one whose score may change places."""
    x, (expected,) = trial.inputs["x"].astype(np.float64), trial.expected
    rising = trial.node.op == "ARGSORT" and not trial.params["descending"]
    scores, error = -x if rising else x, np.broadcast_to(errors["x"], x.shape)
    order = np.argsort(-scores, axis=-1)
    low, high = (np.take_along_axis(scores + e, order, -1) for e in (-error, error))
    # Whether all up to each place stay above all that follow it.
    above = np.minimum.accumulate(low, -1)[..., :-1]
    below = np.maximum.accumulate(high[..., ::-1], -1)[..., -2::-1]
    apart = np.pad(above > below, [*[(0, 0)] * (x.ndim - 1), (1, 1)], constant_values=True)
    count = 1 if trial.node.op == "ARGMAX" else expected.shape[-1]
    sure = apart[..., :count] & apart[..., 1 : count + 1]
    if _is_unordered(trial):
        sure = np.broadcast_to(apart[..., count : count + 1], sure.shape)
    return (np.where(sure, 0, np.inf).reshape(expected.shape),)


def _is_unordered(trial: Trial) -> bool:
    return trial.node.op == "TOP_K" and not trial.strict and trial.expected[0].shape[-1] > 1


def free_choice(trial: Trial, errors: Mapping[str, Array]) -> Array:
    """As `choice`, for a reader of the positions, on a backend that orders them as it likes."""
    if _is_unordered(trial):
        return np.full(trial.expected[0].shape, np.inf)
    return choice(trial, {"x": errors.get("x", np.zeros(()))})[0]


def through_indices(trial: Trial, doubtful: Array) -> tuple[Array, ...]:
    """No bound holds for an output that depends on an index which rounding may have changed."""
    op, shape = trial.node.op, trial.expected[0].shape
    reached: Array = np.ones((), bool)
    if op in _ONE_ROW_EACH:
        reached = doubtful[..., None]
    elif op == "SET_ROWS":
        reached = np.expand_dims(doubtful.any(-1), (-2, -1))
    elif op == "GATHER":
        reached = doubtful
    sizes = zip(reversed(reached.shape), reversed(shape), strict=False)
    if reached.ndim > len(shape) or any(n not in (1, wanted) for n, wanted in sizes):
        reached = np.ones((), bool)
    return tuple(np.broadcast_to(np.where(reached, np.inf, 0), y.shape) for y in trial.expected)
