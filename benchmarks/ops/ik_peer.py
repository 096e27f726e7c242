"""ik_llama.cpp as a contender. It is timed in its own process, so messages cost it nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import backend
from benchmarks.ik.process import IkError, IkProcess
from benchmarks.ops.workload import Workload
from testops.judging.timing import Elsewhere


@dataclass(frozen=True)
class Layout:
    answer: Any
    seconds: float  # of the first call
    call: Elsewhere


class IkPeer:
    def __init__(self, folder: Path, threads: int) -> None:
        self._folder, self._threads = folder, threads
        self._process: IkProcess | None = None

    def _ask(self, *message: object) -> Any:
        """A process that has died is replaced at the next question."""
        try:
            if not self._process:
                self._process = IkProcess(self._folder)
                self._process.ask("ops", self._folder, self._threads, failure="does not load")
            return self._process.ask(*message)
        except IkError:
            self.close()
            raise

    def layouts(self, workload: Workload, operands: Sequence[Any], copies: int) -> list[Layout]:
        """Empty where ik lacks the op or the type."""
        node, dtype = workload.ik(operands), backend.dtype(workload.type)
        if not node or self._ask("block_size", dtype.number) != dtype.size:
            return []
        shape, found = workload.output().shape, []
        for layout in range(self._ask("load", node, copies)):
            first, answer = self._ask("run", layout)
            call = Elsewhere(partial(self._ask, "take_turn", layout))
            found.append(Layout(answer.reshape(shape), first, call))
        return found

    def close(self) -> None:
        if self._process:
            self._process.close()
        self._process = None
