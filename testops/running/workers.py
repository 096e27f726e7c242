"""Runs tasks in worker processes, so that a crash or a hang costs one task and not the run."""

import contextlib
import ctypes
import gc
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from multiprocessing.connection import Connection, wait
from multiprocessing.reduction import recv_handle, send_handle
from typing import Any, Self

from testops.errors import UsageError

_MAX_LOG_BYTES = 1 << 20
_LAST_WORDS = 8  # lines of a lost worker's output that are kept


@dataclass(frozen=True)
class Lost:
    """Stands for the value of a task that crashed, hung or raised."""

    reason: str
    last_words: tuple[str, ...] = ()
    died: bool = False


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os.killpg(0, signal.SIGKILL)


def _keep_freed_memory() -> None:
    """Page faults on NumPy's large temporaries would otherwise dominate a long run."""
    with contextlib.suppress(AttributeError):  # mallopt is glibc's
        for trim_or_mmap_threshold in (-1, -3):
            ctypes.CDLL(None).mallopt(trim_or_mmap_threshold, 1 << 30)


def _serve(connection: Connection) -> None:
    # In a group of its own, a worker misses the terminal's Ctrl-C and dies with its children.
    os.setpgid(0, 0)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    _keep_freed_memory()
    gc.freeze()  # or each collection walks every listed case, and copies the parent's pages
    # ggml would attach gdb on an abort, whose output then buries the assertion.
    os.environ.setdefault("GGML_NO_BACKTRACE", "1")
    log = recv_handle(connection)
    os.dup2(log, 1)
    os.dup2(log, 2)
    while True:
        function, item = connection.recv()
        try:
            value = function(item)
        except UsageError as error:
            value = error
        except Exception as error:
            value = Lost(f"{type(error).__name__}: {error}")
        sys.stdout.flush()
        connection.send(value)


class _Worker:
    """One process. What it prints goes to a log, which keeps it out of the report."""

    def __init__(self, start_method: str) -> None:
        context: Any = multiprocessing.get_context(start_method)
        self.history: list[Any] = []
        self.connection, theirs = context.Pipe()
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (closed by stop)
        self._process = context.Process(target=_serve, args=(theirs,), daemon=True)
        self._process.start()
        theirs.close()
        send_handle(self.connection, self._log.fileno(), self._process.pid)

    def take_log(self) -> str:
        size = self._log.tell()  # the worker shares this offset
        if not size:
            return ""
        data = os.pread(self._log.fileno(), _MAX_LOG_BYTES, max(0, size - _MAX_LOG_BYTES))
        self._log.seek(0)
        self._log.truncate()
        return data.decode(errors="replace")

    def cause_of_death(self) -> str:
        self._process.join(timeout=5)
        code = self._process.exitcode
        if code is not None and code < 0:
            return f"crashed with {signal.Signals(-code).name} ({signal.strsignal(-code)})"
        return f"exited with status {code}"

    def stop(self) -> tuple[str, ...]:
        """Kills the process and gives the last lines that it printed."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()  # it may not have made its group yet
        self._process.join()
        last_words = tuple(self.take_log().strip().splitlines()[-_LAST_WORDS:])
        self.connection.close()
        self._log.close()
        return last_words


class Workers:
    """Up to `jobs` processes, started on demand. With 0 jobs, tasks run in this process.

    Forking starts a worker at once, but is only safe in a process that has opened no backend.
    """

    def __init__(self, jobs: int, timeout: float, start_method: str = "fork") -> None:
        self._jobs = jobs
        self._timeout = timeout
        self._start_method = start_method
        self._idle: list[_Worker] = []
        self._busy: dict[_Worker, tuple[int, float]] = {}  # task number, deadline

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in [*self._idle, *self._busy]:
            worker.stop()
        self._idle.clear()
        self._busy.clear()

    def call[Item, Value](self, function: Callable[[Item], Value], item: Item) -> Value | Lost:
        [(_, value)] = self.map(function, [item])
        return value

    def map[Item, Value](
        self, function: Callable[[Item], Value], items: Iterable[Item]
    ) -> Iterator[tuple[Item, Value | Lost]]:
        """Each item with its value, in order. A task's UsageError is raised here."""
        return ((item, value) for item, value, _ in self.trace(function, items))

    def trace[Item, Value](
        self, function: Callable[[Item], Value], items: Iterable[Item]
    ) -> Iterator[tuple[Item, Value | Lost, Iterator[Any]]]:
        """As `map`, and with each item those that its process was given before it."""
        if not self._jobs:
            yield from ((item, function(item), iter(())) for item in items)
            return
        pending = enumerate(items)
        started: dict[int, tuple[Item, Iterator[Any]]] = {}
        finished: dict[int, Value | Lost] = {}
        turn = 0
        while True:
            while len(self._busy) < self._jobs and (task := next(pending, None)):
                number, item = task
                started[number] = item, self._start(number, function, item)
            while turn in finished:
                item, earlier = started.pop(turn)
                yield item, finished.pop(turn), earlier
                turn += 1
            if not self._busy:
                return
            finished.update(self._collect())

    def _start[Item](
        self, number: int, function: Callable[[Item], object], item: Item
    ) -> Iterator[Any]:
        worker = self._idle.pop() if self._idle else _Worker(self._start_method)
        self._busy[worker] = number, time.monotonic() + self._timeout
        with contextlib.suppress(ConnectionError):  # _collect finds a worker that died idle
            worker.connection.send((function, item))
        worker.history.append(item)
        return islice(worker.history, len(worker.history) - 1)

    def _collect(self) -> Iterator[tuple[int, Any]]:
        """Waits until a task ends or is overdue."""
        patience = min(deadline for _, deadline in self._busy.values()) - time.monotonic()
        ready = wait([worker.connection for worker in self._busy], min(max(patience, 0), 3600))
        for worker, (number, deadline) in list(self._busy.items()):
            if worker.connection in ready:
                yield number, self._receive(worker)
            elif time.monotonic() >= deadline:
                yield (number, self._lose(worker, f"hung: no answer in {self._timeout:g} s"))

    def _receive(self, worker: _Worker) -> Any:
        try:
            value = worker.connection.recv()
        except EOFError, OSError:
            return self._lose(worker, worker.cause_of_death(), died=True)
        self._idle.append(worker)
        del self._busy[worker]
        sys.stderr.write(worker.take_log())
        if isinstance(value, UsageError):
            raise value
        return value

    def _lose(self, worker: _Worker, reason: str, died: bool = False) -> Lost:
        del self._busy[worker]
        return Lost(reason, worker.stop(), died)
