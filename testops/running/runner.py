"""Runs tasks on one backend through worker processes, and explains each failure."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from testops.check import Status
from testops.errors import UsageError
from testops.report.model import Row
from testops.running import tasks
from testops.running.backends import Spec
from testops.running.shrink import shrink
from testops.running.tasks import Task
from testops.running.workers import Lost, Workers
from testops.spec.record import Case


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
        start_method: str = "fork",
    ) -> None:
        super().__init__()
        self.spec, self._shrinks, self._staging = spec, shrinks, staging
        self._workers = self.enter_context(Workers(jobs, timeout, start_method))
        self._helper = self.enter_context(Workers(min(jobs, 1), timeout, start_method))
        self._new_process = partial(Workers, 1, timeout, start_method)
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
        return answer

    def test(self, work: Iterable[Task]) -> Iterator[Row]:
        return self.run(partial(tasks.test, self.spec, self._staging), work)

    def run(self, function: Callable[[Task], Row], work: Iterable[Task]) -> Iterator[Row]:
        for task, value in self._workers.map(function, work):
            row = self._row(task, value)
            if isinstance(value, Lost) and value.died and not self._dies_alone(task):
                row = row.with_details("no crash when run alone: suspect an earlier case")
            yield self._explained(task, row) if row.status is Status.FAIL else row

    def _row(self, task: Task, value: Row | Lost) -> Row:
        if isinstance(value, Row):
            return value
        row = Row(self._name, task.entry.spelling, Status.FAIL, value.reason, value.last_words)
        if not self._staging:
            return row
        save = partial(tasks.save_inputs, self.spec, self._staging, value.reason)
        saved = self._helper.call(save, task)
        return row.with_details(f"no bundle: {saved.reason}" if isinstance(saved, Lost) else saved)

    def _dies_alone(self, task: Task) -> bool:
        """A damaged heap often takes down a later, innocent case."""
        with self._new_process() as process:
            return isinstance(process.call(partial(tasks.test, self.spec, None), task), Lost)

    def _repeat(self, task: Task) -> str:
        if task.bundle:
            return self.spec.command("replay", task.bundle.path)
        return self.spec.command(task.mode, "--seed", str(task.seed), "-o", task.entry.spelling)

    def _fails(self, task: Task) -> bool:
        if task not in self._failing:
            value = self._helper.call(partial(tasks.test, self.spec, None), task)
            self._failing[task] = isinstance(value, Lost) or value.status is Status.FAIL
        return self._failing[task]

    def _explained(self, task: Task, row: Row) -> Row:
        row = row.with_details(f"repeat: {self._repeat(task)}")
        if not self._shrinks or not isinstance(task.entry, Case):
            return row
        smallest = shrink(task.entry, lambda case: self._fails(Task(case, task.seed)))
        if smallest == task.entry:
            return row.with_details("shrunk: no simpler case fails")
        task = replace(task, entry=smallest, bundle=None)
        small = self._row(
            task, self._helper.call(partial(tasks.test, self.spec, self._staging), task)
        )
        lines = (small.message or "it fails only now and then", *small.details)
        return row.with_details(f"shrunk: {self._repeat(task)}", *(f"  {line}" for line in lines))
