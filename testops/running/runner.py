"""Runs tasks on one backend through worker processes, and explains each failure."""

import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from testops.check import Status
from testops.errors import UsageError
from testops.files import bundle
from testops.judging import trap
from testops.judging.cause import Cause
from testops.report.model import Change, Row, counted
from testops.running import tasks
from testops.running.backends import Spec
from testops.running.baseline import Baseline
from testops.running.retry import Retrier, has_failed
from testops.running.shrink import shrink
from testops.running.tasks import Task
from testops.running.workers import Lost, Workers
from testops.spec.record import Case


def _size(task: Task) -> int:
    case = task.entry
    if not isinstance(case, Case):
        return 0
    return sum(
        each.nbytes for each in (case.record.inputs(case) | case.record.outputs(case)).values()
    )


class Runner(ExitStack):
    """Leaving it ends its processes. Bundles are written by way of the folder `staging`."""

    def __init__(
        self,
        spec: Spec,
        jobs: int,
        timeout: float,
        *,
        shrinks: bool = False,
        staging: Path | None = None,
        baseline: Baseline | None = None,
        start_method: str = "fork",
    ) -> None:
        super().__init__()
        self.spec, self._shrinks, self._staging = spec, shrinks, staging
        self._workers = self.enter_context(Workers(jobs, timeout, start_method))
        self._helper = self.enter_context(Workers(min(jobs, 1), timeout, start_method))
        # Without workers the backend is open in this process, which may then not fork.
        new_process = partial(Workers, 1, timeout, start_method)
        self._retrier = Retrier(spec, new_process) if jobs else None
        self._baseline = baseline
        self._name = spec.name
        self._failing: dict[Task, bool] = {}  # failures of one cause shrink along one path

    def describe(self, rival: Spec | None = None) -> tuple[str, str]:
        """Opens the backend, or a rival, in a worker. Gives its name and description."""
        spec = rival or self.spec
        answer = self._workers.call(Spec.describe, spec)
        if isinstance(answer, Lost):
            raise UsageError(
                " ".join([f"cannot open {spec.name}: {answer.reason}", *answer.last_words])
            )
        if not rival:
            self._name = answer[0]
            if self._baseline:
                self._baseline.name_for(self._name)  # raises now, not after the first case
        return answer

    def test(self, work: Iterable[Task]) -> Iterator[Row]:
        return self.run(partial(tasks.test, self.spec, self._staging), work)

    def run(self, function: Callable[[Task], Row], work: Iterable[Task]) -> Iterator[Row]:
        for task, value, history in self._workers.trace(function, work):
            row = self._row(task, value)
            if self._baseline:
                row = self._baseline.compared(task.entry, row)
            if row.change is Change.KNOWN and row.bundle:  # only what is new is worth keeping
                shutil.rmtree(row.bundle)
                details = tuple(line for line in row.details if not line.startswith("replay: "))
                row = replace(row, bundle=None, details=details)
            if row.status is not Status.FAIL:
                yield row
            elif row.change is Change.KNOWN or (isinstance(value, Lost) and not value.died):
                yield self._explained(task, row)
            else:
                yield self._retried(task, row, history)

    def _row(self, task: Task, value: Row | Lost) -> Row:
        if isinstance(value, Row):
            return value
        case, words = task.entry.spelling, value.last_words
        row = Row(self._name, case, Status.FAIL, value.reason, words, cause=Cause.CRASH)
        row = replace(row, upstream_passes=False)
        if not self._staging:
            return row
        saved = self._helper.call(partial(tasks.save_inputs, self.spec, self._staging, row), task)
        return row.with_details(f"no bundle: {saved.reason}") if isinstance(saved, Lost) else saved

    def _retried(self, task: Task, row: Row, history: Iterable[object]) -> Row:
        """A damaged heap or a stale cache often takes down a later, innocent case."""

        def earlier() -> list[Task]:
            return [e for e in history if isinstance(e, Task) and isinstance(e.entry, Case)]

        retrial = self._retrier.retry(task, row, earlier) if self._retrier else None
        if not retrial or retrial.fails_alone:
            words = retrial.alone.last_words if retrial and isinstance(retrial.alone, Lost) else ()
            if place := next((line for line in words if line.startswith(trap.PREFIX)), None):
                row = replace(row, message=f"{row.message}: {place.removeprefix(trap.PREFIX)}")
            return self._explained(task, row)
        is_crash = row.cause is Cause.CRASH
        alone = f"no {'crash' if is_crash else 'failure'} when run alone"
        if retrial.earlier:
            needs = f"it needs {counted(len(retrial.earlier), 'earlier case')}, run first here"
            repeat = f"repeat: {self._repeat(*retrial.earlier, task)}"
            row = row.with_details(f"{alone}: suspect an earlier case", needs, repeat)
            if row.bundle:
                bundle.add_earlier(row.bundle, [each.entry for each in retrial.earlier])
        elif retrial.searched:
            row = row.with_details(f"{alone}, or after the same earlier cases: suspect a race")
            row = row.with_details(f"repeat: {self._repeat(task)}")
        else:
            row = row.with_details(
                f"{alone}: suspect an earlier case; the search for it was cut short"
            )
        cause = Cause.UNSTEADY if retrial.searched and not retrial.earlier else Cause.AFTER_OTHERS
        return replace(row, cause=row.cause if is_crash else cause, size=_size(task))

    def _repeat(self, *work: Task) -> str:
        """The command that runs these tasks in one process, in this order."""
        task, in_order = work[-1], ["-j", "1"] * (len(work) > 1)
        if task.bundle:
            return self.spec.command(
                "replay", *in_order, *(t.bundle.path for t in work if t.bundle)
            )
        cases = [word for each in work for word in ("-o", each.entry.spelling)]
        return self.spec.command(task.mode, *in_order, "--seed", str(task.seed), *cases)

    def _fails(self, task: Task) -> bool:
        if task not in self._failing:
            value = self._helper.call(partial(tasks.test, self.spec, None), task)
            self._failing[task] = has_failed(value)
        return self._failing[task]

    def _explained(self, task: Task, row: Row) -> Row:
        row = replace(row, size=_size(task)).with_details(f"repeat: {self._repeat(task)}")
        if not self._shrinks or row.change is Change.KNOWN or not isinstance(task.entry, Case):
            return row
        smallest = shrink(
            task.entry, lambda case: self._fails(Task(case, task.seed, mode=task.mode))
        )
        if smallest == task.entry:
            return row.with_details("shrunk: no simpler case fails")
        task = replace(task, entry=smallest, bundle=None)
        small = self._row(
            task, self._helper.call(partial(tasks.test, self.spec, self._staging), task)
        )
        lines = (small.message or "it fails only now and then", *small.details)
        return row.with_details(f"shrunk: {self._repeat(task)}", *(f"  {line}" for line in lines))
