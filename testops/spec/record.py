"""A case, and the record that gives the cases of one name their meaning."""

import math
from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import product
from typing import Any, Literal, NamedTuple

import numpy as np

import backend
from testops.spec.layout import Operand
from testops.spec.params import (
    CaseError,
    CaseTooLarge,
    Choice,
    Flag,
    Float,
    Int,
    Ints,
    MalformedCase,
    Param,
)
from testops.spec.values import PATTERNS, Value

MAX_ELEMENTS = 2**29  # of one operand
MAX_BUFFER = 2**33  # bytes that one operand's view spans
MAX_FLOPS = 2**42
PRODUCTS = ("MUL_MAT", "MUL_MAT_ID")  # their first source is a weight or a cache


class Work(NamedTuple):
    amount: int
    unit: Literal["bytes", "flops"]


class Case:
    """One valid test case, made by `parse` or `Record.case`. Its parameters read as attributes."""

    def __init__(self, record: Record, params: Mapping[str, Any]) -> None:
        self.record = record
        self.op = record.name
        self.params: Mapping[str, Any] = frozendict(params)
        shown = (p for p in record.signature.values() if not p.later or params[p.name] != p.default)
        self.vars = ",".join(p.show(params[p.name]) for p in shown)
        self.spelling = str(self)  # as reports print it; `parse` keeps that of upstream's log

    def replace(self, **params: Any) -> Case:
        return self.record.case(**{**self.params, **params})

    def __getattr__(self, name: str) -> Any:
        try:
            return self.params[name]
        except KeyError:
            raise AttributeError(f"{self.op} has no parameter {name}") from None

    def __str__(self) -> str:
        return f"{self.op}({self.vars})"

    __repr__ = __str__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Case) and (self.op, self.vars) == (other.op, other.vars)

    def __hash__(self) -> int:
        return hash((self.op, self.vars))

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (self.op, dict(self.params), self.spelling)


class Record(ABC):
    name: str
    params: tuple[Param, ...]
    is_fused = False  # its cases are graphs of several nodes, and its name is no op
    patterns: tuple[str, ...] = PATTERNS  # beside "uniform"
    aliases: Mapping[str, tuple[str, ...]] = {}  # names that older releases print
    read_in_pieces: tuple[str, ...] = ()  # inputs that the judge never expands, so may be larger
    axes: tuple[str, ...] = ("batch", "head", "row", "column")  # of the output, right-aligned

    # What a case means

    def translate(self, settings: dict[str, str]) -> dict[str, str]:
        """Rewrites another set of parameters that upstream prints under this name as ours.

        Names come in lower case, and values as text. The case keeps the spelling that it came in.
        """
        return settings

    def validate(self, case: Case) -> None:  # noqa: B027
        """Raises a CaseError for parameters that contradict each other."""

    @abstractmethod
    def inputs(self, case: Case) -> dict[str, Operand]:
        """The layout of each input."""

    @abstractmethod
    def outputs(self, case: Case) -> dict[str, Operand]:
        """The layout of each output. One that works in place is `sharing` an input."""

    @abstractmethod
    def values(self, case: Case, rng: np.random.Generator) -> dict[str, Value]:
        """The contents of each input, but for those that are only a view of another."""

    @abstractmethod
    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        """The nodes that write the arrays in `out`, in the order of `outputs`."""

    def placed(self, case: Case) -> tuple[dict[str, Operand], dict[str, Operand]]:
        """The inputs and the outputs, as `onto` and `gaps` lay them out."""
        inputs, outputs = self.inputs(case), self.outputs(case)
        if not case.onto:
            require(not case.gaps, "gaps needs onto")
            return inputs, outputs
        x = inputs.get(case.onto)
        # An output that the case itself puts there may be given gaps too.
        there = [n for n, y in outputs.items() if case.gaps and x and y == x.sharing(case.onto)]
        others = (y for n, y in outputs.items() if n not in there)
        shared = {each.within for each in (*inputs.values(), *others)}
        alike = there or [n for n, y in outputs.items() if x and y[:2] == x[:2] and not y.within]
        if x is None or not alike or x.within or case.onto in shared or case.far:
            raise MalformedCase(
                f"onto={case.onto}: must be an input with an output's type and shape, "
                "which shares no memory, in a case without far"
            )
        x = x.with_gaps() if case.gaps else x
        return inputs | {case.onto: x}, outputs | {alike[-1]: x.sharing(case.onto)}

    def packs(self, case: Case) -> tuple[str, ...]:
        """The inputs that go through `backend.pack`."""
        return ()

    def work(self, case: Case) -> Work:
        operands = (*self.inputs(case).values(), *self.outputs(case).values())
        return Work(sum(operand.nbytes for operand in operands), "bytes")

    def max_nmse(self, case: Case) -> float:
        """Upstream's limit. The bound for each element belongs to the nodes: see `tolerate`."""
        return 1e-7

    def as_upstream(self, case: Case) -> Case:
        """The nearest case among those that upstream would ask a device about."""
        optional = {p.name: p.default for p in self.signature.values() if p.later}
        return self.checked({**case.params, **optional})

    # Which cases there are

    @abstractmethod
    def grid(self) -> Iterator[Case]:
        """Ordinary cases, over the parameters."""

    @abstractmethod
    def edges(self) -> Iterator[Case]:
        """Cases aimed at known kinds of fault."""

    @abstractmethod
    def perf(self) -> Iterator[Case]:
        """Shapes worth timing."""

    @abstractmethod
    def random(self, rng: np.random.Generator) -> Case:
        """A small random case, for fuzzing."""

    def default_cases(self) -> list[Case]:
        return list(dict.fromkeys((*self.grid(), *self.edges())))

    def smaller(self, case: Case) -> Iterator[Case]:
        """Valid cases one step simpler than this one. No chain of steps is endless."""
        for param in self.signature.values():
            for value in _simpler(param, case.params[param.name]):
                with suppress(CaseError):
                    yield case.replace(**{param.name: value})

    # Making cases

    @cached_property
    def signature(self) -> dict[str, Param]:
        common = (
            Choice("pattern", "uniform", True, self.patterns),
            Float("value", 1.0, True),  # of the patterns that are built round one number
            _Name("far", "", True),
            Int("repeats", 2, True, low=1, high=1000),
            Flag("again", False, True),  # the plan also runs on new values, and in new memory
            _Name("resize", "", True),  # see `testops.judging.resizing`
            Flag("live", False, True),  # a product's first operand is a cache, and no constant
            _Name("onto", "", True),  # the input that an output is written over
            Flag("gaps", False, True),  # between the rows of that input
        )
        return {param.name: param for param in (*self.params, *common)}

    @cached_property
    def spellings(self) -> dict[str, tuple[Param, ...]]:
        names = {**self.aliases, **{name: (name,) for name in self.signature}}
        return {key.lower(): tuple(self.signature[n] for n in names[key]) for key in names}

    def case(self, **params: Any) -> Case:
        """The case with these parameters, each held to the rules of its printed form."""
        for name, value in params.items():
            if name not in self.signature:
                raise MalformedCase(f"{self.name} has no parameter {name}")
            params[name] = self.signature[name].read(self.signature[name].format(value))
        return self.checked(params)

    def cases(self, **choices: Any) -> Iterator[Case]:
        """Every combination of the parameters given as lists or ranges; the last varies fastest."""
        lists = (c if isinstance(c, list | range) else [c] for c in choices.values())
        for values in product(*lists):
            yield self.case(**dict(zip(choices, values, strict=True)))

    def checked(self, params: Mapping[str, Any]) -> Case:
        case = Case(self, {name: params.get(name, p.default) for name, p in self.signature.items()})
        self.validate(case)
        self._check_size(case)
        return case

    def _check_size(self, case: Case) -> None:
        inputs, outputs = self.placed(case)
        operands = inputs | outputs
        require(not (case.again and case.resize), "again excludes resize, which has new values too")
        require(not (case.live and self.packs(case)), "live excludes packed weights")
        for name, operand in operands.items():
            elements = math.prod(max(extent, 1) for extent in operand.shape)
            limit = math.inf if name in self.read_in_pieces else MAX_ELEMENTS
            if elements > limit or max((operand.end, *operand.strides)) > MAX_BUFFER:
                raise CaseTooLarge(
                    f"{name} is too large: an operand has at most {MAX_ELEMENTS:,} elements"
                    f" within {MAX_BUFFER:,} bytes"
                )
        if self.work(case).amount > MAX_FLOPS:
            raise CaseTooLarge(f"too large: a case takes at most {MAX_FLOPS:,} operations")
        if case.far:
            shared = {operand.within for operand in operands.values()}
            alone = [name for name, o in operands.items() if not o.within and name not in shared]
            if case.far not in alone:
                raise MalformedCase(f"far={case.far}: must be one of {', '.join(alone)}")
            operands[case.far].spread()


RECORDS: dict[str, Record] = {}  # by name, in the order of a run
UNLISTED: dict[str, Record] = {}  # those that make no cases of their own
KNOWN: Mapping[str, Record] = ChainMap(RECORDS, UNLISTED)


def register(*records: Record) -> None:
    for record in records:
        if record.name in RECORDS:
            raise ValueError(f"{record.name} has a record already")
        RECORDS[record.name] = record


def _rebuilt(name: str, params: Mapping[str, Any], spelling: str) -> Case:
    case = Case(KNOWN[name], params)
    case.spelling = spelling
    return case


def require(condition: object, rule: str) -> None:
    if not condition:
        raise MalformedCase(rule)


class _Name(Param):
    def read(self, text: str) -> Any:
        return text.lower()


def _simpler(param: Param, value: Any) -> Iterator[Any]:
    if param.later and value != param.default and not isinstance(param, Int):
        yield param.default
    elif isinstance(param, Flag):
        if value and not param.later:
            yield False
    elif isinstance(param, Ints):
        if param.name.startswith("per"):  # a permutation
            yield from [param.default] * (value != param.default)
            return
        for i, extent in enumerate(value):
            yield from ((*value[:i], less, *value[i + 1 :]) for less in _lesser(extent))
    elif isinstance(param, Int) and param.name != "repeats":  # fewer runs only hide a race
        if param.later and value > param.default:
            yield param.default
        yield from _lesser(value)
    elif isinstance(param, Float) and value != param.default:
        yield param.default


def _lesser(extent: int) -> list[int]:
    """Smaller extents, boldest first: halving gaps, with the multiples of a block among them."""
    gaps = (extent - (extent >> shift) for shift in range(1, extent.bit_length()))
    candidates = {1, 32, 256, extent - 256, extent - 32, *gaps}
    return sorted(less for less in candidates if 0 < less < extent)
