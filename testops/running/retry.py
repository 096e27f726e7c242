"""Tries a failure again in new processes, to find what it takes to repeat it."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from testops.check import Status
from testops.judging.cause import Cause
from testops.report.model import Row
from testops.running import tasks
from testops.running.backends import Spec
from testops.running.tasks import Task
from testops.running.workers import Lost, Workers

# Opening a device may take seconds. Once this many wrong answers of one op and cause have all
# recurred alone, the rest are taken to.
ENOUGH_ALIKE = 5
MAX_SEARCH_SECONDS = 120  # in all, for a run's searches among earlier cases
MAX_EARLIER = 200  # in a printed command


class Retrial(NamedTuple):
    alone: Row | Lost
    earlier: Sequence[Task] | None = None  # after which it fails again; None if none were found
    searched: bool = True

    @property
    def fails_alone(self) -> bool:
        return has_failed(self.alone)


def has_failed(value: Row | Lost) -> bool:
    return isinstance(value, Lost) or value.status is Status.FAIL


class Retrier:
    def __init__(self, spec: Spec, new_process: Callable[[], Workers]) -> None:
        self._spec, self._new_process = spec, new_process
        self._recurred: Counter[tuple[str, Cause | None]] = Counter()
        self._doubted: set[str] = set()  # ops of which a failure did not recur alone
        self._culprits: list[Task] = []  # of the last search, and likely those of the next
        self._seconds_left: float = MAX_SEARCH_SECONDS

    def retry(self, task: Task, row: Row, earlier: Callable[[], list[Task]]) -> Retrial | None:
        """`earlier` gives the cases that the failing process had run before."""
        kind = row.op, row.cause
        is_settled = self._recurred[kind] >= ENOUGH_ALIKE and row.op not in self._doubted
        if is_settled and row.cause is not Cause.CRASH:
            return None
        with self._new_process() as process:
            alone = process.call(partial(tasks.test_with_trap, self._spec), task)
        if has_failed(alone):
            self._recurred[kind] += 1
            return Retrial(alone)
        self._doubted.add(row.op)
        if self._seconds_left <= 0:
            return Retrial(alone, searched=False)
        deadline = time.monotonic() + self._seconds_left
        culprits = self._search(task, earlier(), deadline)
        self._seconds_left = deadline - time.monotonic()
        if culprits and len(culprits) > MAX_EARLIER:
            return Retrial(alone, searched=False)
        self._culprits = culprits or self._culprits
        return Retrial(alone, culprits, bool(culprits) or self._seconds_left > 0)

    def _search(self, task: Task, history: list[Task], deadline: float) -> list[Task] | None:
        def suffices(earlier: list[Task]) -> bool:
            if not earlier:
                return False
            with self._new_process() as process:
                for each in earlier:
                    if time.monotonic() > deadline:
                        return False
                    process.call(partial(tasks.test, self._spec, None), each)
                return has_failed(process.call(partial(tasks.test, self._spec, None), task))

        alike = [each for each in history if each.entry.op == task.entry.op]
        guesses = [self._culprits, alike, history if history != alike else []]
        found = next(filter(suffices, guesses), None)
        return found and _fewest(found, suffices, deadline)


def _fewest(
    cases: list[Task], suffices: Callable[[list[Task]], bool], deadline: float
) -> list[Task]:
    """Drops ever shorter stretches of the list, for as long as the rest suffices."""
    length = len(cases)
    while length > 1 and time.monotonic() < deadline:
        length, start = -(-min(length, len(cases)) // 2), 0
        while start < len(cases) and time.monotonic() < deadline:
            rest = cases[:start] + cases[start + length :]
            if suffices(rest):
                cases = rest
            else:
                start += length
    return cases
