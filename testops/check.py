"""Running one case on one backend, and judging what it did."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import backend
from testops.data.inputs import generator, storage
from testops.data.memory import bits
from testops.judging import trap
from testops.judging.cause import Cause
from testops.judging.compare import clusters
from testops.judging.resizing import resizing
from testops.judging.result import Evidence, Result, Status, judge_outputs
from testops.judging.rig import Rig, same
from testops.spec.params import CaseError, MalformedCase
from testops.spec.record import Case
from testops.spec.values import Value
lazy from testops.judging import gradient  # which loads the ggml bridge

__all__ = [
    "STRICT_BACKENDS",
    "Evidence",
    "Result",
    "Status",
    "check",
    "check_gradient",
    "examine",
    "make_inputs",
    "supported",
    "timed_call",
]

# These answer to every rule of docs/ops.md; other backends may side with ggml or PyTorch.
STRICT_BACKENDS = ("SIM0", "CPU")
_SECOND_POISON = 0x5A
_MAX_REHEARSED = 2**20  # elements in all of a case's operands


def make_inputs(case: Case, seed: int) -> dict[str, Value]:
    """The case's inputs by name, packed. They depend on the seed and the case's string alone."""
    with np.errstate(all="ignore"):
        return case.record.values(case, generator(seed, str(case)))


def supported(case: Case, device: backend.Backend) -> bool | backend.Refusal:
    """Whether the device takes every node of the case. No data is made."""
    return _accepts(device, Rig(case).nodes)


def check(
    case: Case, device: backend.Backend, seed: int = 0, inputs: Mapping[str, Value] | None = None
) -> Result:
    """Runs the case, on `inputs` if they are given. A backend's exception is a failure."""
    return examine(case, device, seed, inputs).result


def examine(
    case: Case, device: backend.Backend, seed: int = 0, inputs: Mapping[str, Value] | None = None
) -> Evidence:
    """As `check`, keeping the arrays."""
    evidence = Evidence()
    try:
        # Most buffers end at a guard page; the rest start at one, and end in NaN.
        rig = Rig(case, flush_with_end=generator(seed, f"{case} side").random() < 0.75)
        trap.watch(rig.locate)
        nodes = rig.nodes
        with _blame(device):
            answer = _accepts(device, nodes)
        if not answer:
            raise _Verdict(Status.NOT_SUPPORTED, getattr(answer, "reason", ""))
        evidence.inputs = make_inputs(case, seed) if inputs is None else _fitting(case, inputs)
        _run(rig, device, seed, evidence)
    except _Verdict as verdict:
        evidence.result = replace(evidence.result, **verdict.findings)
    except backend.InvalidArgument as error:
        evidence.result = Result(Status.SKIPPED, f"not a valid {case.op}: {error}")
    except (MemoryError, OSError) as error:
        evidence.result = Result(Status.SKIPPED, f"no memory for this case: {error}")
    return evidence


def check_gradient(case: Case, device: Any, seed: int = 0) -> Result:
    """Checks the backward graph that a `ggml:` backend derives for the case."""
    if reason := gradient.obstacle(case):
        return Result(Status.SKIPPED, reason)
    if not (answer := supported(case, device)):
        return Result(Status.NOT_SUPPORTED, getattr(answer, "reason", ""))
    rng = generator(seed, f"{case} directions")
    with np.errstate(all="ignore"):
        slopes = list(gradient.slopes(case, device.device, make_inputs(case, seed), rng))
    if not slopes:
        return Result(Status.NOT_SUPPORTED, f"{device.name} has no backward pass for it")
    wrong = [each for each in slopes if not abs(each.actual - each.expected) <= each.bound]
    if not wrong:
        return Result(Status.OK)
    along, expected, actual, bound = wrong[-1]
    return Result(
        Status.FAIL,
        f"{len(wrong)} of {len(slopes)} slopes wrong; along {along} it is {actual:.6g}, "
        f"expected {expected:.6g} within {bound:.3g}",
    )


def timed_call(
    case: Case, device: backend.Backend, inputs: Mapping[str, Value]
) -> Callable[[], object]:
    """A call that runs the case and checks nothing, on a copy of `inputs` that is its own."""
    rig = Rig(case)
    rig.load(inputs)
    return backend.compile(list(rig.graph()), [device]).run


class _Verdict(Exception):
    def __init__(self, status: Status, message: str, **findings: Any) -> None:
        self.findings = {"status": status, "message": message, **findings}
        self.is_failure = status is Status.FAIL

    def tell(self, occasion: str) -> None:
        self.findings["message"] = f"{occasion}: {self.findings['message']}"
        if self.is_failure:
            self.findings["upstream_passes"] = None  # it never runs a graph like this


@contextmanager
def _blame(device: backend.Backend) -> Iterator[None]:
    try:
        yield
    except backend.Unsupported as error:
        raise _Verdict(Status.NOT_SUPPORTED, str(error)) from None
    except Exception as error:
        cause = " ".join(f"{type(error).__name__}: {error}".split())
        message = f"{device.name} raised {cause}"
        raise _Verdict(Status.FAIL, message, cause=Cause.CRASH, upstream_passes=False) from None


def _accepts(device: backend.Backend, nodes: Sequence[backend.Tensor]) -> bool | backend.Refusal:
    answers = map(device.supports_op, nodes)
    return next((answer for answer in answers if not answer), True)


def _fitting(case: Case, inputs: Mapping[str, Value]) -> Mapping[str, Value]:
    operands = case.record.inputs(case)
    missing = [name for name, o in operands.items() if not o.within and name not in inputs]
    if missing:
        raise MalformedCase(f"the input {missing[0]} is missing")
    for name, value in inputs.items():
        given = (backend.dtype(value.dtype).name, tuple(value.shape))
        if name not in operands or given != operands[name][:2]:
            raise MalformedCase(f"{name}, {given[0]}{list(given[1])}, is not an input of this case")
    return inputs


def _run(rig: Rig, device: backend.Backend, seed: int, evidence: Evidence) -> None:
    case, inputs = rig.case, evidence.inputs
    try:
        bound, axes, before, after = resizing(rig) if case.resize else (0, None, {}, {})
    except CaseError as error:
        raise _Verdict(Status.SKIPPED, str(error)) from None
    rig.load(inputs)
    graph = rig.live_graph(bound, axes)
    with _blame(device):
        plan = backend.compile(list(graph), [device])
    arguments: dict[str, Any] = {"size": bound} if case.resize else {}
    arguments |= rig.arguments(graph) if case.again else {}
    run = partial(plan.run, **arguments)

    def load_new(part: Rig, occasion: str) -> None:
        """The same weights, and all else new."""
        with np.errstate(all="ignore"):
            values = case.record.values(part.case, generator(seed, f"{case} {occasion}"))
        part.load(values | {name: inputs[name] for name in rig.weights})

    def run_on(part: Rig, occasion: str, run: Callable[[], object]) -> None:
        load_new(part, occasion)
        judged = evidence.result, evidence.comparisons
        with _told(occasion, evidence):
            _checked_run(part, run, device, evidence)
        evidence.result, evidence.comparisons = judged

    def run_at(sized: Mapping[int, Case], start: int) -> None:
        for number, (size, each) in enumerate(sized.items(), start):
            occasion = f"in run {number} of one plan, at {case.resize} = {size}"
            run_on(rig.narrowed(each), occasion, partial(plan.run, size=size))

    past = ""
    if before:
        run_at(before, 1)
        past = f"{case.resize} = {' and '.join(map(str, before))}"
    elif _is_rehearsed(rig):
        load_new(rig, "before")
        with _blame(device):
            run()
        past = "other values"
    if past:
        rig.load(inputs)
    try:
        first = _checked_run(rig, run, device, evidence)
    except _Verdict as verdict:
        if past and verdict.is_failure and _passes_when_new(rig, device, inputs):
            verdict.tell(f"after a run with {past}, though not in a new plan")
        raise
    # Under another poison, an element that is never written differs too.
    for repeat in range(2, case.repeats + 1):
        _same_run(rig, run, device, first, f"run {repeat}")
    run_at(after, len(before) + 2)
    if case.again:
        run_on(rig, "with new values", run)
        _moved_run(rig, plan, graph, device, first, inputs)


def _is_rehearsed(rig: Rig) -> bool:
    """Whether the plan first runs on other values, so that whatever it keeps of them is wrong.

    That run needs no reference. The other cases judge the first run of a plan."""
    case = rig.case
    is_plain = case.pattern == "uniform" and case.repeats > 1 and not (case.again or case.far)
    size = sum(x.size for x in (rig.inputs | rig.outputs).values())
    return is_plain and size <= _MAX_REHEARSED and bool(rig.inputs.keys() - rig.weights)


def _passes_when_new(rig: Rig, device: backend.Backend, inputs: Mapping[str, Value]) -> bool:
    new = Rig(rig.case, rig.flush_with_end)
    new.load(inputs)
    try:
        with _blame(device):
            plan = backend.compile(list(new.live_graph()), [device])
        _checked_run(new, plan.run, device, Evidence())
    except _Verdict:
        return False
    return True


@contextmanager
def _told(occasion: str, evidence: Evidence) -> Iterator[None]:
    """Says which run failed. Its arrays are not those of the case's inputs, so none is kept."""
    try:
        yield
    except _Verdict as verdict:
        verdict.tell(occasion)
        raise
    finally:
        evidence.comparisons = ()


def _moved_run(
    rig: Rig,
    plan: backend.Plan[Any],
    graph: Sequence[backend.Tensor],
    device: backend.Backend,
    first: Mapping[str, Value],
    inputs: Mapping[str, Value],
) -> None:
    """Gives the first values at new addresses, while the old ones hold others."""
    moved = Rig(rig.case, rig.flush_with_end)
    moved.load(inputs)
    arguments = moved.arguments(graph)
    rig.load({**inputs, **{name: rig.views[name].copy() for name in arguments}})
    _same_run(rig, partial(plan.run, **arguments), device, first, "a run with its inputs moved")


def _same_run(
    rig: Rig,
    run: Callable[[], object],
    device: backend.Backend,
    first: Mapping[str, Value],
    occasion: str,
) -> None:
    rig.reset(_SECOND_POISON)
    with _blame(device):
        run()
    for name, value in first.items():
        if not same(rig.views[name], value):
            differing = bits(storage(rig.views[name])) != bits(storage(value))
            where = clusters(np.atleast_1d(differing), rig.case.record.axes)
            message = f"{occasion} differs from run 1 in {name}: {where}"
            raise _Verdict(Status.FAIL, message, cause=Cause.UNSTEADY, upstream_passes=True)


def _checked_run(
    rig: Rig, run: Callable[[], object], device: backend.Backend, evidence: Evidence
) -> dict[str, Value]:
    """Judges a run on the loaded memory, and returns its outputs if they are right."""
    case = rig.case
    expected = rig.expectations(strict=device.name in STRICT_BACKENDS)
    with _blame(device):
        run()
    first = rig.take_outputs()
    changed, overrun = rig.changed_input(), rig.overrun_output()
    with np.errstate(all="ignore"):
        judge_outputs(case, expected, first, evidence)
    result = evidence.result
    if changed or overrun:
        message = f"the input {changed} was changed"
        if overrun:
            message = f"bytes outside {overrun.operand} were written, from {overrun.place}"
        # Upstream has sentinels round each tensor, but none in its gaps, and checks no input.
        unseen = result.upstream_passes is not False and (not overrun or overrun.is_in_a_gap)
        message = "; ".join(filter(None, (message, result.message)))
        raise _Verdict(Status.FAIL, message, cause=Cause.OVERRUN, upstream_passes=unseen)
    if result.status is Status.FAIL:
        raise _Verdict(Status.FAIL, result.message)
    return first
