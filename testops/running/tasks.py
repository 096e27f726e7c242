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
from testops.judging import timing, trap
from testops.judging.cause import Cause
from testops.report.model import Row, Speed
from testops.running.backends import Spec
from testops.spec.entry import Entry, Unrunnable
from testops.spec.params import CaseError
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
    row = Row(name, entry.spelling, result.status, result.message, details, result.nmse)
    if result.status is not Status.FAIL:
        return row
    return replace(row, cause=result.cause or Cause.WRONG, upstream_passes=result.upstream_passes)


def _skipped(spec: Spec, entry: Unrunnable) -> Row:
    return _row(spec, entry, Result(Status.SKIPPED, entry.reason))


def _saved(spec: Spec, staging: Path, task: Task, evidence: Evidence, row: Row) -> Row:
    assert isinstance(task.entry, Case)
    try:
        path = bundle.save(staging, task.entry, task.seed, spec.name, evidence)
        if task.bundle and task.bundle.earlier:
            bundle.add_earlier(path, task.bundle.earlier)
    except OSError as error:
        return row.with_details(f"no bundle was saved in {staging.parent}: {error.strerror}")
    return replace(row, bundle=path).with_details(f"replay: {spec.command('replay', path)}")


def save_inputs(spec: Spec, staging: Path, row: Row, task: Task) -> Row:
    """Saves a bundle for a case whose worker was lost. It holds no output."""
    assert isinstance(task.entry, Case)
    inputs = task.bundle.inputs() if task.bundle else check.make_inputs(task.entry, task.seed)
    return _saved(spec, staging, task, Evidence(Result(Status.FAIL, row.message), inputs), row)


def test(spec: Spec, staging: Path | None, task: Task) -> Row:
    """Checks a case. With `staging`, a failure is saved from this very run, as it may not recur."""
    case = task.entry
    if isinstance(case, Unrunnable):
        return _skipped(spec, case)
    if task.mode == "grad":
        return _row(spec, case, check.check_gradient(case, spec.open(), task.seed))
    for earlier in task.bundle.earlier if task.bundle else ():
        check.examine(earlier, spec.open(), task.seed)
    start = time.perf_counter()
    inputs = task.bundle.inputs() if task.bundle else None
    evidence = check.examine(case, spec.open(), task.seed, inputs)
    row = replace(_row(spec, case, evidence.result), seconds=time.perf_counter() - start)
    if staging and row.status is Status.FAIL:
        evidence.inputs = evidence.inputs or check.make_inputs(case, task.seed)
        return _saved(spec, staging, task, evidence, row)
    return row


def test_with_trap(spec: Spec, task: Task) -> Row:
    """As `test`, but if a guard page ends the process, its last words name the operand."""
    spec.open()  # first, since a library may install a handler of its own
    trap.arm()
    return test(spec, None, task)


def support(spec: Spec, is_generated: bool, task: Task) -> Row:
    case = task.entry
    if isinstance(case, Unrunnable):
        return replace(_skipped(spec, case), is_devices_answer=False)
    answer = check.supported(case, spec.open())
    status = Status.OK if answer else Status.NOT_SUPPORTED
    row = _row(spec, case, Result(status, getattr(answer, "reason", "")))
    is_excused = getattr(answer, "by_bridge", False) or (
        not answer and is_generated and _is_taken_plain(case, spec)
    )
    return replace(row, is_devices_answer=not is_excused)


def _is_taken_plain(case: Case, spec: Spec) -> bool:
    """Whether the backend takes the case as upstream would ask it."""
    try:
        plain = case.record.as_upstream(case)
    except CaseError:
        return True  # upstream has no case like it
    return plain != case and bool(check.supported(plain, spec.open()))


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
