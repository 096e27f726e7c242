"""Any graph of common ops, spelled in its case string: `GRAPH(steps=rms_norm.0|mul.2.1)`.

A step is an op and the numbers of its sources: 0 and 1 are the inputs, 2 is the first result, and
so on. With `@N` it writes over the result `N`. Results that nothing reads are the outputs. All have
one shape, and every parameter is far from its default, so that a fusion that loses it is seen."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np

import backend
from backend import Tensor
from testops.cases.fused.sketch import Fused, Sketch, below, between
from testops.data.inputs import chance, extent, generator, pick
from testops.spec.params import CaseError, Ints, Param, Type
from testops.spec.record import Case, require

_INPUTS, _MOST_STEPS, _DEFAULT_DRAWS = 2, 64, 40
_EPS = 0.3
_ROPE: dict[str, Any] = {
    "freq_base": 500.0,
    "freq_scale": 0.5,
    "attn_factor": 1.25,
    "ext_factor": 0.5,
}
_ROPE |= {"neox": True, "n_ctx_orig": 64}


class Kind(NamedTuple):
    function: Callable[..., Tensor]
    sources: int = 1
    # Makes one more operand, given the case, the sketch and a name.
    extra: Callable[[Case, Sketch, str], Tensor] | None = None


def _row(case: Case, s: Sketch, name: str) -> Tensor:
    return s.new(name, "f32", case.ne[0], fill=between(-2, 2))


def _matrix(case: Case, s: Sketch, name: str) -> Tensor:
    return s.new(name, case.type_w, case.ne[0], case.ne[0])


def _positions(case: Case, s: Sketch, name: str) -> Tensor:
    return s.new(name, "i32", case.ne[2], fill=below(32))


def _mask(case: Case, s: Sketch, name: str) -> Tensor:
    return s.new(name, "f32", *case.ne[:2], fill=between(-2, 0))


KINDS = {
    "rms_norm": Kind(partial(backend.rms_norm, eps=_EPS)),
    "norm": Kind(partial(backend.norm, eps=_EPS)),
    "l2_norm": Kind(partial(backend.l2_norm, eps=10 * _EPS)),
    "scale": Kind(partial(backend.scale, scale=0.75, bias=0.25)),
    "clamp": Kind(partial(backend.clip, min=-0.25, max=0.5)),
    "leaky_relu": Kind(partial(backend.leaky_relu, negative_slope=0.25)),
    **{name: Kind(getattr(backend, name)) for name in ("silu", "gelu", "tanh", "sigmoid")},
    **{name: Kind(getattr(backend, name), 2) for name in ("add", "sub", "mul", "swiglu")},
    "swiglu_oai": Kind(partial(backend.swiglu_oai, alpha=1.25, limit=0.5), 2),
    "add_row": Kind(backend.add, extra=_row),
    "mul_row": Kind(backend.mul, extra=_row),
    "mul_mat": Kind(lambda x, w, out: backend.mul_mat(w, x, out=out), extra=_matrix),
    "rope": Kind(lambda x, at, out: backend.rope(x, at, out=out, **_ROPE), extra=_positions),
    "soft_max": Kind(partial(backend.soft_max, scale=0.75, max_bias=4.0), extra=_mask),
}


class Step(NamedTuple):
    op: str
    sources: tuple[int, ...]
    onto: int = 0  # an input is never written, so 0 means a new tensor

    def __str__(self) -> str:
        return ".".join(map(str, (self.op, *self.sources))) + f"@{self.onto}" * bool(self.onto)


class _Steps(Param):
    def read(self, text: str) -> Any:
        steps: list[Step] = []
        for word in text.lower().split("|"):
            found = re.fullmatch(r"(\w+)((?:\.[0-9]{1,3})+)(?:@([0-9]{1,3}))?", word)
            if not found or found[1] not in KINDS:
                raise self.malformed(word, f"OP.SOURCE or OP.SOURCE.SOURCE, of {', '.join(KINDS)}")
            step = Step(found[1], tuple(map(int, found[2][1:].split("."))), int(found[3] or 0))
            is_known = max(*step.sources, step.onto) < _INPUTS + len(steps) and step.onto != 1
            if len(step.sources) != KINDS[step.op].sources or not is_known:
                raise self.malformed(word, "a step with its op's number of earlier results")
            steps.append(step)
        return tuple(steps)

    def format(self, value: Any) -> str:
        return value if isinstance(value, str) else "|".join(map(str, value))


def _without(steps: Sequence[Step], index: int) -> list[Step]:
    """Those that read the step's result read its first source instead."""
    gone, heir = _INPUTS + index, steps[index].sources[0]

    def renumbered(n: int, instead: int) -> int:
        return instead if n == gone else n - (n > gone)

    return [
        Step(op, tuple(renumbered(n, heir) for n in sources), renumbered(onto, 0))
        for op, sources, onto in (*steps[:index], *steps[index + 1 :])
    ]


def _after(op: str, result: int) -> Step:
    return Step(op, (result, 1)[: KINDS[op].sources])


class Steps(Fused):
    name = "GRAPH"
    own = (
        Ints("ne", (32, 2, 3), low=1),
        Type("type_w", "f32"),
        _Steps("steps", (Step("rms_norm", (0,)), Step("mul_row", (2,)))),
    )
    patterns = ()
    nmse = math.inf  # a random graph may cancel, and only the bounds follow that

    def build(self, case: Case, s: Sketch) -> None:
        require(len(case.steps) <= _MOST_STEPS, f"a graph has at most {_MOST_STEPS} steps")
        read = {n for step in case.steps for n in step.sources}
        used = read | {step.onto for step in case.steps if step.onto}
        values = {n: s.new(f"x{n}", "f32", *case.ne) for n in range(_INPUTS) if n in read}
        for number, (op, sources, onto) in enumerate(case.steps, _INPUTS):
            kind, operands = KINDS[op], [values[n] for n in sources]
            if kind.extra:
                operands.append(kind.extra(case, s, f"w{number}"))
            y = values[number] = kind.function(*operands, out=values[onto] if onto else None)
            if number not in used:
                s.keep(backend.dup(y) if onto else y, f"y{number}")

    def grid(self) -> Iterator[Case]:
        """Each op after each."""
        for first, second in product(KINDS, KINDS):
            yield self.case(steps=[_after(first, 0), _after(second, 2)])

    def edges(self) -> Iterator[Case]:
        for first, second in product(KINDS, ("add", "mul", "mul_row", "add_row", "scale")):
            yield self.case(steps=[_after(first, 0), _after(second, 2)], reader=1)
        for first, second in product(KINDS, ("add", "sub", "mul")):
            yield self.case(steps=[_after(first, 0), Step(second, (1, 2))])
        for op, type_w in (
            *((op, "f32") for op in KINDS),
            ("mul_mat", "q8_0"),
            ("mul_mat", "q4_0"),
        ):
            # A read, a write to what it read, and the same read again.
            steps = [_after("tanh", 0), _after(op, 2), Step("add", (2, 1), 2), _after(op, 2)]
            yield self.case(type_w=type_w, steps=steps)
            # The write comes between two nodes that could be fused.
            yield self.case(type_w=type_w, steps=[*steps[:3], Step("mul", (3, 2))])
        yield from (self.case(steps=[_after(op, 0), _after("add", 2)], again=1) for op in KINDS)
        yield from self.cases(steps="scale.0|tanh.2|scale.3", reader=[0, 1, 2])
        yield from (self.random(generator(0, f"graph {n}")) for n in range(_DEFAULT_DRAWS))

    def random(self, rng: np.random.Generator) -> Case:
        steps: list[Step] = []
        for count in range(_INPUTS, _INPUTS + int(rng.integers(2, 9))):
            op = pick(rng, list(KINDS))
            first = count - 1 if chance(rng, 0.7) else int(rng.integers(count))
            sources = (first, int(rng.integers(count)))[: KINDS[op].sources]
            sources = sources[::-1] if chance(rng, 0.3) else sources
            onto = pick(rng, sources) if chance(rng, 0.25) else 0
            steps.append(Step(op, sources, onto if onto >= _INPUTS else 0))
        type_w = pick(rng, ("f32", "f32", "f16", "q8_0", "q4_0"))
        width = 32 * extent(rng, 4) if backend.dtype(type_w).is_block else 2 * extent(rng, 64)
        return self.case(ne=(width, extent(rng, 9), extent(rng, 4)), type_w=type_w, steps=steps)

    def smaller(self, case: Case) -> Iterator[Case]:
        steps = case.steps
        fewer = [_without(steps, i) for i in reversed(range(len(steps))) if len(steps) > 1]
        apart = [
            [*steps[:i], step._replace(onto=0), *steps[i + 1 :]]
            for i, step in enumerate(steps)
            if step.onto
        ]
        for each in (*fewer, *apart):
            with suppress(CaseError):
                yield case.replace(steps=each)
        yield from super().smaller(case)


RECORDS = (Steps(),)
