"""Checks and times the contenders on one model."""

import argparse
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

import gguf

from benchmarks.ik.process import IkError, IkProcess
from benchmarks.model.reads import bytes_per_step, seconds_to_read
from benchmarks.model.works import PROMPT, Work
from ggml_sim.python_host import MAX_NMSE, PythonHost, Step, median_error, seconds

OURS, LLAMA, IK = "SIM0", "llama.cpp", "ik"
PEERS = LLAMA, IK
READ_LIMIT = "read limit"  # takes its turns like a peer
_REPACKS = {"stored": False, "repacked": True}


@dataclass
class Result:
    label: str
    splits: int
    error: float  # the NMSE of SIM0's logits against llama.cpp's, in the worst kind of work
    rates: dict[Work, dict[str, list[float]]] = field(default_factory=dict)  # tokens a second
    ik_problem: str = ""

    @property
    def agrees(self) -> bool:
        return self.error < MAX_NMSE

    def ratio(self, work: Work, peer: str) -> float | None:
        rates = self.rates.get(work, {})
        return median(rates[OURS]) / median(rates[peer]) if peer in rates else None


class _Contest:
    def __init__(
        self, label: str, path: Path, host: PythonHost, options: argparse.Namespace
    ) -> None:
        self._path, self._host, self._options = path, host, options
        self._expected = host.logits(False)
        self._layouts: dict[str, IkProcess] = {}  # those that have worked so far
        self.result = Result(label, host.splits, median_error(host.logits(True), self._expected))

    @contextmanager
    def _unless_it_fails(self, layout: str) -> Iterator[IkProcess]:
        try:
            yield self._layouts[layout]
        except IkError as error:
            print(f"{self.result.label}: ik with {layout} weights {error}", file=sys.stderr)
            self.result.ik_problem = error.verdict
            del self._layouts[layout]

    def admit(self, layout: str, ik: IkProcess) -> None:
        self._layouts[layout] = ik
        cache = gguf.GGMLQuantizationType[self._options.cache.upper()].value
        settings = _REPACKS[layout], self._options.threads, cache, self._host.past
        with self._unless_it_fails(layout):
            ik.ask("model", bytes(self._path), *settings, failure="does not load")
            logits = ik.ask("logits", self._host.tokens[: len(self._expected)])
            if not (error := median_error(logits, self._expected)) < MAX_NMSE:
                raise IkError("differs", f"its logits have an NMSE of {error:.0e}")

    def _ik_turn(self, steps: Sequence[Step]) -> dict[str, float]:
        """Seconds for each layout."""
        batches, taken = [tokens for [tokens] in steps], {}
        for layout in [*self._layouts]:
            with self._unless_it_fails(layout) as ik:
                ik.ask("rewind")
                taken[layout] = seconds(lambda: ik.ask("decode", batches))
        return taken

    def _check(self, step: Step, keep: int) -> None:
        sides = (self._host.side(sim, len(step)) for sim in (True, False))
        error = median_error(*(side.decode(*step, keep=keep).copy() for side in sides))
        if not error <= self.result.error:
            self.result.error = error

    def time(self, work: Work) -> None:
        host, options = self._host, self._options
        steps = work.steps(host.tokens, options.prompt, options.tokens)
        size = 0 if work == PROMPT else bytes_per_step(self._path, host, steps, work.length)
        if work.is_batch:
            self._check(steps[0], work.length)
        if not self.result.agrees:
            return
        tokens = sum(len(sequence) for step in steps for sequence in step)
        rates = defaultdict(list)
        for _ in range(options.repeats):
            turn = {LLAMA: host.time(False, steps, work.length)}
            turn[OURS] = host.time(True, steps, work.length)
            if not work.is_batch:
                turn |= self._ik_turn(steps)
            if size:
                turn[READ_LIMIT] = seconds_to_read(size, options.threads, len(steps))
            for name, taken in turn.items():
                rates[name].append(tokens / taken)
        if layouts := [rates[layout] for layout in self._layouts if layout in rates]:
            rates[IK] = max(layouts, key=median)
        self.result.rates[work] = {name: rates[name] for name in rates if name not in _REPACKS}


def measure(label: str, path: Path, depth: int, options: argparse.Namespace) -> Result:
    """A model on whose logits SIM0 and llama.cpp differ is not timed."""
    with ExitStack() as stack:
        host = stack.enter_context(closing(PythonHost(path, options.threads, depth, options.cache)))
        contest = _Contest(label, path, host, options)
        if contest.result.agrees:
            for layout in _REPACKS if options.ik else ():
                contest.admit(layout, stack.enter_context(closing(IkProcess(options.ik))))
            for work in options.works:
                contest.time(work)
    if not contest.result.agrees:
        contest.result.rates.clear()
    return contest.result
