"""One plan at several sizes: `resize=n`, or `resize=ne:1`, makes that size of a case an extent."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from backend import graph
from testops.judging.rig import Rig
from testops.spec.params import CaseError, Int, Ints
from testops.spec.record import Case, require

_LEAST = 3


class Resizing(NamedTuple):
    bound: int
    axes: dict[str, list[int]]  # those of each operand that follow the size
    cases: dict[int, Case]  # by size, in the order to run them: it grows and then shrinks


def sizes_of(case: Case) -> Iterator[tuple[str, int]]:
    """Each number that `resize` could name, with its value."""
    for param in case.record.params:
        value = case.params[param.name]
        if isinstance(param, Ints):
            yield from (
                (f"{param.name.lower()}:{i}", n) for i, n in enumerate(value) if n >= _LEAST
            )
        elif isinstance(param, Int) and value >= _LEAST:
            yield param.name.lower(), value


def _at(case: Case, size: int) -> Case:
    name, _, index = case.resize.partition(":")
    (param,) = case.record.spellings[name]
    value: Any = size
    if index:
        value = [size if i == int(index) else n for i, n in enumerate(case.params[param.name])]
    return case.replace(**{param.name: value}, resize="")


def _nodes(rig: Rig) -> list[object]:
    return [(x.op, x.params) for x in graph.computed(graph.ordered(rig.graph(pack=False)))]


def _following(whole: Rig, part: Case, bound: int, size: int) -> dict[str, list[int]]:
    """The axes that differ. All else must be the same, or one plan could not serve both."""
    rig, rule = Rig(part), f"resize={whole.case.resize}: it must change only sizes that equal it"
    before, after = (each.inputs | each.outputs for each in (whole, rig))
    require(list(before) == list(after) and _nodes(whole) == _nodes(rig), rule)
    axes = {}
    for name, x in before.items():
        require(len(x.shape) == len(after[name].shape), rule)
        pairs = list(zip(x.shape, after[name].shape, strict=True))
        axes[name] = [axis for axis, (old, new) in enumerate(pairs) if old != new]
        require(all(pairs[axis] == (bound, size) for axis in axes[name]), rule)
    require(any(axes.values()), rule)
    return axes


def resizing(rig: Rig) -> Resizing:
    """Raises a CaseError if one plan cannot follow that size."""
    case = rig.case
    sizes = dict(sizes_of(case))
    require(case.resize in sizes, f"resize={case.resize}: must be one of {', '.join(sizes)}")
    require(not any(x.within for x in rig.inputs.values()), "resize needs inputs that lie apart")
    bound = sizes[case.resize]
    half = max(bound // 2, 2)
    cases = {bound: case, half: _at(case, half)}
    axes = _following(rig, cases[half], bound, half)
    require(not any(axes[name] for name in rig.weights), "resize cannot change the weights")
    with suppress(CaseError):
        if _following(rig, single := _at(case, 1), bound, 1) == axes:
            cases = {1: single} | cases
    return Resizing(bound, axes, cases)
