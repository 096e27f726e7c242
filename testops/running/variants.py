"""Cases that use a plan again, or work in place. They are derived from each record's small ones."""

from collections.abc import Callable, Container, Iterator, Sequence
from functools import cache, lru_cache, partial
from itertools import islice

import backend
from testops.judging.resizing import LEAST, at_size, resizing, sizes_of
from testops.judging.rig import Rig
from testops.spec.params import CACHE_TYPES, FLOAT_TYPES, CaseError, Float, Int, Ints
from testops.spec.record import PRODUCTS, Case, Record

_SIZES = range(32, 2**17)  # of a case's largest operand, in elements
_MOST_AGAIN, _MOST_FUSED = 12, 3
_FEW_VALUES = 6  # an integer with no more than these is a mode, and not a size
_LONG = 1024  # past this, kernels take a row in pieces
_TRIES, _TRIES_OF_A_SIZE = 12, 2
# What a model changes from run to run: its tokens, and the length of its cache.
_TOKENS = {"ne:1", "ne_a:1", "ne_src:1", "nb", "n_token", "n_tokens", "n_seq_tokens"}
_CHANGING = {
    "SOFT_MAX": {"ne:0", "ne:1"},
    "FLASH_ATTN_EXT": {"kv", "nb"},
    "ROPE": {"ne_a:2"},
    "MUL_MAT": {"n"},
    "MUL_MAT_ID": {"n"},
    "GET_ROWS": {"r"},
    "SET_ROWS": {"r"},
}
_BATCHES = {"ne:3", "ne_a:3", "ne_input:3", "n_seqs"}  # too short to resize in most cases
_BATCH, _PROMPT = 5, 37


def default_cases(record: Record) -> list[Case]:
    """The record's own cases, and then their variants."""
    cases = record.default_cases()
    ordinary = list(filter(_is_ordinary, cases))
    cover = _Cover(record, ordinary)
    cases += islice(cover.variants(_again), _MOST_FUSED if record.is_fused else _MOST_AGAIN)
    changing = () if record.is_fused else _CHANGING.get(record.name, _TOKENS)
    cases += cover.resized(changing)
    if record.name == "MUL_MAT":  # as attention uses it
        for size, types in (("m", CACHE_TYPES), ("k", FLOAT_TYPES)):
            caches = cover.variants(partial(_as_cache, size), partial(_may_be_a_cache, types))
            cases += islice(caches, _MOST_AGAIN)
    for name, gaps in cover.places():
        in_place = cover.variants(partial(_in_place, name, gaps))
        cases += islice(in_place, 1 if record.is_fused else None)
    return list(dict.fromkeys(cases))


class _Cover:
    """Picks few cases that between them have every type, flag and mode, and a long axis.

    The plainest come first, so a backend that declines one feature is still tried on the rest."""

    def __init__(self, record: Record, cases: Sequence[Case]) -> None:
        floats = [p for p in record.params if isinstance(p, Float)]
        lists = [p.name for p in record.params if isinstance(p, Ints)]
        modes = [
            p.name
            for p in record.params
            if not isinstance(p, Ints | Float)
            and (not isinstance(p, Int) or len({c.params[p.name] for c in cases}) <= _FEW_VALUES)
        ]

        def traits(case: Case) -> set[object]:
            return {
                *((name, case.params[name]) for name in modes),
                *((p.name, case.params[p.name] == p.default) for p in floats),
                *((name, max(case.params[name][:1], default=0) > _LONG) for name in lists),
            }

        self._traits = {case: traits(case) for case in cases}
        self._is_small = cache(_is_small)

    def variants(
        self,
        make: Callable[[Case], Case | None],
        suits: Callable[[Case], bool] = lambda case: True,
        tries: int = _TRIES,
    ) -> Iterator[Case]:
        """`make` gives nothing, or raises, where it cannot vary the case."""
        seen: set[object] = set()
        made = failed = 0
        for case, traits in self._traits.items():
            if (made and traits <= seen) or not suits(case) or not self._is_small(case):
                continue
            try:
                variant = make(case)
            except CaseError, backend.InvalidArgument:
                variant = None
            if variant:
                made, seen = made + 1, seen | traits
                yield variant
            elif (failed := failed + 1) >= tries * (1 + made):
                return

    def resized(self, changing: Container[str]) -> Iterator[Case]:
        """Each size once, and those in `changing` with every trait."""
        sizes = {case: dict(sizes_of(case, least=1)) for case in self._traits}
        for name in dict.fromkeys(name for each in sizes.values() for name in each):
            least = 1 if name in _BATCHES or name in changing else LEAST

            def suits(case: Case, name: str = name, least: int = least) -> bool:
                return sizes[case].get(name, 0) >= least

            tries, most = (_TRIES, None) if name in changing else (_TRIES_OF_A_SIZE, 1)
            yield from islice(self.variants(partial(_resized, name), suits, tries), most)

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


def _again(case: Case) -> Case | None:
    rig = Rig(case)
    return case.replace(again=True) if rig.inputs.keys() - rig.weights else None


def _resized(name: str, case: Case) -> Case:
    """A product grows to a prompt's length, since that takes other kernels than a few tokens."""
    least = _PROMPT if case.op in PRODUCTS and name == "n" else LEAST
    if dict(sizes_of(case, least=1))[name] < least:
        case = at_size(case, name, max(least, _BATCH))
    rig = Rig(case.replace(resize=name))
    bound, axes, *_ = resizing(rig)
    rig.live_graph(bound, axes, pack=False)  # which the op may refuse
    return rig.case


def _may_be_a_cache(types: Container[str], case: Case) -> bool:
    return case.type_a in types and not case.packed


def _as_cache(size: str, case: Case) -> Case:
    return _resized(size, case.replace(live=True))


def _in_place(name: str, gaps: bool, case: Case) -> Case | None:
    """An op copies a source that is not among its `in_place`, so that leaves one node more."""
    variant = case.replace(onto=name, gaps=gaps)
    return variant if _node_count(variant) == _node_count(case) else None


@lru_cache(64)
def _node_count(case: Case) -> int:
    return len(Rig(case).nodes)
