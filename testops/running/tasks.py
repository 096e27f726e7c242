"""What a worker does with one case, in each mode."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from testops import check
from testops.check import Evidence, Result, Status
from testops.data.inputs import storage
from testops.files import bundle
from testops.files.bundle import Bundle
from testops.judging import timing
from testops.report.model import Row, Speed
from testops.running.backends import Spec
from testops.spec.entry import Entry, Unrunnable
from testops.spec.record import Case


@dataclass(frozen=True)
class Task:
    entry: Entry
    seed: int
    bundle: Bundle | None = None  # its inputs stand in for the seed's
    mode: str = "test"  # or "grad"


def _row(spec: Spec, entry: Entry, result: Result) -> Row:
    name = str(spec.open().name)
    details = tuple(result.details)
    return Row(name, entry.spelling, result.status, result.message, details, result.nmse)


def _skipped(spec: Spec, entry: Unrunnable) -> Row:
    return _row(spec, entry, Result(Status.SKIPPED, entry.reason))


def _save(spec: Spec, staging: Path, case: Case, seed: int, evidence: Evidence) -> str:
    try:
        path = bundle.save(staging, case, seed, spec.name, evidence)
    except OSError as error:
        return f"no bundle was saved in {staging.parent}: {error.strerror}"
    return f"replay: {spec.command('replay', path)}"


def save_inputs(spec: Spec, staging: Path, message: str, task: Task) -> str:
    """A bundle for a case whose worker was lost. It holds no output."""
    assert isinstance(task.entry, Case)
    inputs = task.bundle.inputs() if task.bundle else check.make_inputs(task.entry, task.seed)
    evidence = Evidence(Result(Status.FAIL, message), inputs)
    return _save(spec, staging, task.entry, task.seed, evidence)


def test(spec: Spec, staging: Path | None, task: Task) -> Row:
    """Checks a case. With `staging`, a failure is saved from this very run, as it may not recur."""
    case = task.entry
    if isinstance(case, Unrunnable):
        return _skipped(spec, case)
    if task.mode == "grad":
        return _row(spec, case, check.check_gradient(case, spec.open(), task.seed))
    start = time.perf_counter()
    inputs = task.bundle.inputs() if task.bundle else None
    evidence = check.examine(case, spec.open(), task.seed, inputs)
    row = replace(_row(spec, case, evidence.result), seconds=time.perf_counter() - start)
    if staging and row.status is Status.FAIL:
        evidence.inputs = evidence.inputs or check.make_inputs(case, task.seed)
        return row.with_details(_save(spec, staging, case, task.seed, evidence))
    return row


def support(spec: Spec, task: Task) -> Row:
    case = task.entry
    if isinstance(case, Unrunnable):
        return _skipped(spec, case)
    answer = check.supported(case, spec.open())
    status = Status.OK if answer else Status.NOT_SUPPORTED
    return _row(spec, case, Result(status, getattr(answer, "reason", "")))


def perf(contenders: Sequence[Spec], seconds: float, cold: bool, task: Task) -> Row:
    """Times, in turns, the contenders whose answers are right. The first one is under test."""
    case = task.entry
    first = test(contenders[0], None, task)
    if first.status is not Status.OK or isinstance(case, Unrunnable):
        return first
    rows = [first, *(test(rival, None, task) for rival in contenders[1:])]
    inputs = check.make_inputs(case, task.seed)
    input_bytes = sum(storage(value).nbytes for value in inputs.values())
    copies = timing.copies_to_evict(input_bytes) if cold else 1
    calls = {}
    for position, spec in enumerate(contenders):
        if rows[position].status is Status.OK:
            own = [check.timed_call(case, spec.open(), inputs) for _ in range(copies)]
            calls[position] = timing.rotation(own)

    record = case.record
    work = record.work(case)
    operands = record.inputs(case) | record.outputs(case)
    flops = work.amount if work.unit == "flops" else 0
    nbytes = sum(operand.nbytes for operand in operands.values()) if flops else work.amount
    for position, measured in zip(
        calls, timing.time_in_turns([*calls.values()], seconds), strict=True
    ):
        rows[position] = replace(rows[position], speed=Speed(measured, flops, nbytes))
    return replace(rows[0], rivals=tuple(rows[1:]))
