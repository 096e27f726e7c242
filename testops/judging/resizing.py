"""One plan at several sizes: `resize=n`, or `resize=ne:1`, makes that size of a case an extent."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from testops.judging.rig import Rig
from testops.spec.params import CaseError, Int, Ints
from testops.spec.record import Case, require

LEAST = 3
_FEW = 4  # tokens, for which a product has kernels between those for one and for a prompt


class Resizing(NamedTuple):
    bound: int
    axes: dict[str, list[int]]  # those of each operand that follow the size
    before: dict[int, Case]  # by size: the plan grows through these to the bound,
    after: dict[int, Case]  # and then shrinks


def sizes_of(case: Case, least: int = LEAST) -> Iterator[tuple[str, int]]:
    """Each number that `resize` could name, with its value."""
    for param in case.record.params:
        value = case.params[param.name]
        if isinstance(param, Ints):
            yield from ((f"{param.name.lower()}:{i}", n) for i, n in enumerate(value) if n >= least)
        elif isinstance(param, Int) and value >= least:
            yield param.name.lower(), value


def at_size(case: Case, which: str, size: int) -> Case:
    name, _, index = which.partition(":")
    (param,) = case.record.spellings[name]
    value: Any = size
    if index:
        value = [size if i == int(index) else n for i, n in enumerate(case.params[param.name])]
    return case.replace(**{param.name: value}, resize="")


def _nodes(rig: Rig) -> list[object]:
    return [(x.op, x.params) for x in rig.nodes]


def _following(whole: Rig, part: Case, bound: int, size: int) -> dict[str, list[int]]:
    """The axes that differ. All else must be the same, or one plan could not serve both."""
    rule = f"resize={whole.case.resize}: it must change only sizes that equal it"
    inputs, outputs = part.record.placed(part)
    before, after = whole.inputs | whole.outputs, inputs | outputs
    require(list(before) == list(after), rule)
    axes = {}
    for name, x in before.items():
        require(len(x.shape) == len(after[name].shape), rule)
        pairs = list(zip(x.shape, after[name].shape, strict=True))
        axes[name] = [axis for axis, (old, new) in enumerate(pairs) if old != new]
        require(all(pairs[axis] == (bound, size) for axis in axes[name]), rule)
    require(any(axes.values()) and _nodes(whole) == _nodes(Rig(part)), rule)
    return axes


def resizing(rig: Rig) -> Resizing:
    """Raises a CaseError if one plan cannot follow that size."""
    case = rig.case
    sizes = dict(sizes_of(case))
    require(case.resize in sizes, f"resize={case.resize}: must be one of {', '.join(sizes)}")
    require(not any(x.within for x in rig.inputs.values()), "resize needs inputs that lie apart")
    bound = sizes[case.resize]
    half = max(bound // 2, 2)
    after = {half: at_size(case, case.resize, half)}
    axes = _following(rig, after[half], bound, half)
    require(not any(axes[name] for name in rig.weights), "resize cannot change the weights")
    before = {}
    for size in (1, _FEW) if rig.weights and half > _FEW else (1,):
        with suppress(CaseError):
            if _following(rig, small := at_size(case, case.resize, size), bound, size) == axes:
                before[size] = small
    return Resizing(bound, axes, before or after, after)
