"""A progress bar on standard error, for runs that last and only on a terminal."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Self

lazy from tqdm import tqdm

from testops.check import Status
from testops.report.model import Row

_DELAY_SECONDS = 1.0


class Progress:
    def __init__(self, total: int | None) -> None:
        self._total = total
        self._due = time.monotonic() + _DELAY_SECONDS
        self._done = self._failed = 0
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    @contextmanager
    def step(self, row: Row) -> Iterator[None]:
        """Counts a row, and keeps the bar out of the way while the row is printed."""
        if self._bar is None and time.monotonic() > self._due and sys.stderr.isatty():
            tqdm.monitor_interval = 0  # no thread in a process that forks
            self._bar = tqdm(total=self._total, initial=self._done, unit=" cases", leave=False)
        self._done += 1
        self._failed += row.status is Status.FAIL
        if self._bar is None:
            yield
            return
        self._bar.set_postfix_str(f"{self._failed} failed", refresh=False)
        self._bar.update()
        if sys.stdout.isatty():
            with self._bar.external_write_mode():
                yield
        else:
            yield
