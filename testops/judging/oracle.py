"""The one judge: what a graph must leave in memory, and within what error.

Each node's own bound is carried through the nodes that read it. A single node is a graph of one."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

import backend
from backend import Tensor, arrays, views
from backend.tensor import overlap
from testops.data.inputs import plain
from testops.judging.carry import Error, Pooled, choice, free_choice, through_indices
from testops.judging.compare import Comparison
from testops.judging.rounding import SPREAD, rounded_to, with_rounding
from testops.judging.tolerance import Bound, Rule, tolerance_of
from testops.judging.trial import Trial
from testops.spec.values import Array, Value


class _Inexact(NamedTuple):
    """The two sides of an `Error`. Only an op that pools errors asks for the second."""

    worst: Array
    spread: Callable[[], Array]


def _unbounded_if_nan(error: Array) -> Array:
    return np.where(np.isnan(error), np.inf, error)


class Outcome:
    """A node, evaluated. `errors` has the sources that earlier nodes may have left inexact."""

    def __init__(self, trial: Trial, errors: Mapping[str, _Inexact]) -> None:
        self.trial, self.tolerance = trial, tolerance_of(trial.node.op)
        indices = {name for name in errors if trial.inputs[name].dtype.kind in "iu"}
        self._doubtful = [errors[name].worst > 0 for name in indices]
        self._errors = {name: e for name, e in errors.items() if name not in indices}
        self._worst = {name: e.worst for name, e in self._errors.items()}

    def _apply(self, rule: Rule) -> tuple[Bound, ...]:
        bound = rule(self.trial)
        return bound if isinstance(bound, tuple) else (bound,) * len(self.trial.expected)

    @cached_property
    def quick_bounds(self) -> tuple[Bound, ...] | None:
        return self._apply(self.tolerance.quick) if self.tolerance.quick else None

    @cached_property
    def _own(self) -> tuple[Bound, ...]:
        return self._apply(self.tolerance.bound)

    @cached_property
    def carried(self) -> tuple[Array, ...] | None:
        """What the errors of the sources add to each output's bound."""
        carry = self.tolerance.carry
        parts = [through_indices(self.trial, doubtful) for doubtful in self._doubtful]
        if self._errors and isinstance(carry, Pooled):
            both = {name: Error(e.worst, e.spread()) for name, e in self._errors.items()}
            parts.append(carry.rule(self.trial, both))
        elif self._errors and not isinstance(carry, Pooled):
            parts.append(carry(self.trial, self._worst))
        each_output = zip(*parts, strict=True)
        return tuple(_unbounded_if_nan(reduce(np.add, each)) for each in each_output) or None

    @cached_property
    def bounds(self) -> tuple[Bound, ...]:
        if self.carried is None:
            return self._own
        pairs = zip(self._own, self.carried, strict=True)
        return tuple(c if b is None else c + b for b, c in pairs)

    def error(self, index: int) -> Array:
        """How far an output may be off for the node that reads it, rounded or, if fused, not."""
        if self.tolerance.carry is choice and not self.trial.strict:
            return free_choice(self.trial, self._worst)
        return self._rounded(index, self.bounds[index])

    def spread(self, index: int) -> Array:
        """The other side of that error: see `Error`."""
        if isinstance(self.tolerance.carry, Pooled):
            return np.asarray(self.error(index) + (SPREAD - 1) * self._rounded(index, 0.0))
        spread = SPREAD * self._rounded(index, self._own[index]) + self._carried_spreads[index]
        return np.asarray(np.maximum(spread, self.error(index)))

    @cached_property
    def _carried_spreads(self) -> Sequence[Array | float]:
        carry = self.tolerance.carry
        if not self._errors or isinstance(carry, Pooled):
            return [0.0] * len(self.trial.expected)
        spreads = carry(self.trial, {name: e.spread() for name, e in self._errors.items()})
        return list(map(_unbounded_if_nan, spreads))

    def _rounded(self, index: int, bound: Bound) -> Array:
        expected, type = self.trial.expected[index], self.trial.node.outputs[index].dtype.name
        if bound is None:
            moved = np.subtract(rounded_to(expected, type), expected, dtype=float)
            return np.asarray(np.nan_to_num(abs(moved)))
        return np.broadcast_to(with_rounding(bound, expected, type), expected.shape)


class _Write(NamedTuple):
    outcome: Outcome
    position: int  # among the node's outputs

    @property
    def tensor(self) -> Tensor:
        return self.outcome.trial.node.outputs[self.position]

    @property
    def values(self) -> Array:
        return self.outcome.trial.expected[self.position]


class Expectation(NamedTuple):
    """What a tensor holds after the graph: one node's output, or else pieces with their errors."""

    type: str
    values: Array
    write: _Write | None
    error: Array | None = None


class Oracle:
    """Evaluates the `nodes` of a graph, in order, on what its constants and state hold now.

    `known` may give the values of leaves, to spare a copy of their memory."""

    def __init__(
        self, nodes: Iterable[Tensor], strict: bool, known: Mapping[Tensor, Value] | None = None
    ) -> None:
        self._strict, self._known = strict, known or {}
        self._writes: list[_Write] = []
        with np.errstate(all="ignore"):
            for node in nodes:
                self._evaluate(node)

    def expect(self, tensor: Tensor) -> Expectation:
        """Ask before the graph runs, since what no node writes is read from memory."""
        writes = self._writes_to(tensor)
        if writes and _same_elements(writes[-1].tensor, tensor):
            return Expectation(
                tensor.dtype.name, writes[-1].values.reshape(tensor.shape), writes[-1]
            )
        with np.errstate(all="ignore"):
            values, error = self._read(tensor)
        return Expectation(tensor.dtype.name, plain(values), None, error and error.worst)

    def _evaluate(self, node: Tensor) -> None:
        op = backend.OPS[node.op]
        sources = dict(zip(op.sources, node.sources, strict=True))
        if op.writes:
            sources["before"] = node
        read = {name: self._read(x) for name, x in sources.items() if x is not None}
        trial = Trial(node, {name: value for name, (value, _) in read.items()}, self._strict)
        errors = {name: e for name, (_, e) in read.items() if e and e.worst.any()}
        outcome = Outcome(trial, errors)
        self._writes += (_Write(outcome, position) for position in range(len(node.outputs)))

    def _writes_to(self, tensor: Tensor) -> list[_Write]:
        return [write for write in self._writes if overlap(write.tensor, tensor)]

    def _read(self, tensor: Tensor) -> tuple[Value, _Inexact | None]:
        writes = self._writes_to(tensor)
        if not writes:
            return self._unwritten(tensor), None
        last = writes[-1]
        is_whole = _same_elements(last.tensor, tensor)

        def gathered(of: Callable[[_Write], Array], before: Callable[[], Array | float]) -> Array:
            if is_whole:
                return of(last).reshape(tensor.shape)
            return _pieced(tensor, before(), [(write.tensor, of(write)) for write in writes])

        return gathered(lambda w: w.values, lambda: plain(self._unwritten(tensor))), _Inexact(
            gathered(lambda w: w.outcome.error(w.position), float),
            lambda: gathered(lambda w: w.outcome.spread(w.position), float),
        )

    def _unwritten(self, tensor: Tensor) -> Value:
        if tensor in self._known:
            return self._known[tensor]
        if tensor.buffer.array is None:
            return np.zeros(tensor.shape, np.int64 if tensor.dtype.is_integer else float)
        return arrays.view(tensor.buffer.array, tensor.offset, tensor).copy()


def _pieced(tensor: Tensor, before: Array | float, writes: Sequence[tuple[Tensor, Array]]) -> Array:
    """Replays the writes in a stand-in for that memory, with a number for each element."""
    dtype = tensor.dtype
    tensors = [tensor, *(written for written, _ in writes)]
    low = min(_address(x) + views.span(x)[0] for x in tensors)
    high = max(_address(x) + views.span(x)[1] for x in tensors)
    is_index = dtype.is_integer and not isinstance(before, float)
    shadow = np.zeros((high - low) // dtype.size * dtype.block, np.int64 if is_index else float)

    def window(x: Tensor) -> Array:
        steps = [stride // dtype.size * dtype.block * shadow.itemsize for stride in x.strides]
        if dtype.is_block:
            steps[-1] = shadow.itemsize
        return as_strided(shadow[(_address(x) - low) // dtype.size * dtype.block :], x.shape, steps)

    window(tensor)[...] = before
    for written, values in writes:
        window(written)[...] = values
    return window(tensor).copy()


def _address(tensor: Tensor) -> int:
    return tensor.buffer.address + tensor.offset


def _same_elements(first: Tensor, second: Tensor) -> bool:
    """For tensors that overlap: whether one is the other, reshaped."""
    if (_address(first), first.dtype, first.size) != (_address(second), second.dtype, second.size):
        return False
    strides = views.reshaped_strides(first, second.shape)
    return strides is not None and views.same_strides(second.shape, strides, second.strides)


def compare(expected: Mapping[str, Expectation], actual: Mapping[str, Array]) -> list[Comparison]:
    """Holds each array to the expectation of the same name."""
    given = {e.write: actual[name] for name, e in expected.items() if e.write}
    with np.errstate(all="ignore"):
        return [_compare(name, e, actual[name], given) for name, e in expected.items()]


def _compare(
    name: str, expectation: Expectation, actual: Array, given: Mapping[_Write, Array]
) -> Comparison:
    type, values, write, error = expectation
    comparison = Comparison(name, type, values, actual)
    if not actual.size:
        return comparison
    if write is None:
        _hold(comparison, error)
        return comparison

    def shaped(bound: Bound) -> Bound:
        if not isinstance(bound, np.ndarray) or write.values.shape == actual.shape:
            return bound
        return np.broadcast_to(bound, write.values.shape).reshape(actual.shape)

    outcome, position = write
    siblings = [_Write(outcome, i) for i in range(len(outcome.trial.expected))]
    if outcome.tolerance.excused and all(each in given for each in siblings):
        outputs = tuple(given[each].reshape(each.values.shape) for each in siblings)
        if excuses := outcome.tolerance.excused(outcome.trial, outputs):
            comparison.excused = np.asarray(shaped(np.asarray(excuses[position])))
    quick = outcome.quick_bounds
    if quick is None or not comparison.hold_to(shaped(quick[position])):
        _hold(comparison, shaped(outcome.bounds[position]), outcome.carried is not None)
    return comparison


def _hold(comparison: Comparison, bound: Bound, is_carried: bool = True) -> None:
    """An element that rests on a doubtful choice may hold anything, and is not in the NMSE."""
    if is_carried and bound is not None and (free := np.asarray(np.isinf(bound))).any():
        comparison.excused = free if comparison.excused is None else free | comparison.excused
    comparison.hold_to(bound)
