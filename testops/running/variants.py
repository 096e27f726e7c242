"""Cases that use a plan again, or work in place. They are derived from each record's small ones."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import islice

import backend
from backend import graph
from testops.judging.resizing import resizing, sizes_of
from testops.judging.rig import Rig
from testops.spec.params import CaseError, Int, Ints
from testops.spec.record import Case, Record

_SIZES = range(32, 2**17)  # of a case's largest operand, in elements
_MOST_AGAIN, _MOST_IN_PLACE, _MOST_FUSED = 16, 3, 4
_FEW_VALUES = 6  # an integer with no more than these is a mode, and not a size
_TRIES, _TRIES_OF_A_SIZE = 12, 2


def default_cases(record: Record) -> list[Case]:
    """The record's own cases, and then their variants."""
    cases = record.default_cases()
    ordinary = list(filter(_is_ordinary, cases))
    cover = _Cover(record, ordinary)
    most = _MOST_FUSED if record.is_fused else _MOST_AGAIN
    cases += islice(cover.variants(lambda case: [""], _again), most)
    # A backend may rearrange weights of any one type after a run; elsewhere each size does once.
    every_kind = bool(ordinary and not record.is_fused and Rig(ordinary[0]).weights)
    tries = _TRIES if every_kind else _TRIES_OF_A_SIZE
    cases += cover.variants(lambda case: dict(sizes_of(case)), _resized, tries, every_kind)
    for name, gaps in cover.places():
        in_place = cover.variants(lambda case: [""], partial(_in_place, name, gaps))
        cases += islice(in_place, 1 if record.is_fused else _MOST_IN_PLACE)
    return list(dict.fromkeys(cases))


class _Cover:
    """Picks few cases that between them have every type, flag and mode."""

    def __init__(self, record: Record, cases: Sequence[Case]) -> None:
        names = [
            p.name
            for p in record.params
            if not isinstance(p, Ints)
            and (not isinstance(p, Int) or len({c.params[p.name] for c in cases}) <= _FEW_VALUES)
        ]
        self._traits = {case: {(name, case.params[name]) for name in names} for case in cases}
        self._is_small = cache(_is_small)

    def variants(
        self,
        options: Callable[[Case], Iterable[str]],
        make: Callable[[Case, str], Case | None],
        tries: int = _TRIES,
        every_kind: bool = True,
    ) -> Iterator[Case]:
        """`make` gives nothing, or raises, where an option does not suit the case."""
        seen: set[object] = set()
        used, failed = Counter[str](), Counter[str]()
        for case, traits in self._traits.items():
            if used and traits <= seen:
                continue
            for option in sorted(options(case), key=used.__getitem__):
                is_new = not used[option] or (every_kind and not traits <= seen)
                if is_new and failed[option] < tries * (1 + used[option]) and self._is_small(case):
                    try:
                        variant = make(case, option)
                    except CaseError, backend.InvalidArgument:
                        variant = None
                    (used if variant else failed)[option] += 1
                    if variant:
                        seen |= traits
                        yield variant

    def places(self) -> list[tuple[str, bool]]:
        """Each input that a node may write over, dense and with gaps between its rows."""
        names: dict[str, None] = {}
        for case in islice(filter(self._is_small, self._traits), _TRIES):
            inputs, outputs = case.record.inputs(case), case.record.outputs(case)
            results = [y[:2] for y in outputs.values()]
            names |= dict.fromkeys(name for name, x in inputs.items() if x[:2] in results)
        return [(name, gaps) for name in names for gaps in (False, True)]


def _is_ordinary(case: Case) -> bool:
    """A case that bears the name of one of PyPTO's stays as that project has it."""
    is_special = case.far or case.again or case.repeats > 2 or case.params.get("pypto")
    return case.pattern == "uniform" and not is_special


def _is_small(case: Case) -> bool:
    operands = case.record.inputs(case) | case.record.outputs(case)
    sizes = [x.size for x in operands.values()]
    return max(sizes) in _SIZES and min(sizes) > 0


def _again(case: Case, _: str) -> Case | None:
    rig = Rig(case)
    return case.replace(again=True) if rig.inputs.keys() - rig.weights else None


def _resized(case: Case, size: str) -> Case:
    rig = Rig(case.replace(resize=size))
    bound, axes, _ = resizing(rig)
    rig.live_graph(bound, axes, pack=False)  # which the op may refuse
    return rig.case


def _in_place(name: str, gaps: bool, case: Case, _: str) -> Case | None:
    """An op copies a source that is not among its `in_place`, so that leaves one node more."""
    variant = case.replace(onto=name, gaps=gaps)
    before, after = (graph.computed(graph.ordered(Rig(c).graph(False))) for c in (case, variant))
    return variant if len(after) == len(before) else None
