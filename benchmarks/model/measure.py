"""Checks and times the contenders on one model."""

import argparse
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median

import gguf

from benchmarks.ik.process import IkError
from benchmarks.model.ik_peer import Ik
from benchmarks.model.memory import bytes_per_token, plain_read
from ggml_sim.compare import Work, take_turns
from ggml_sim.python_host import MAX_NMSE, PythonHost, median_error, seconds

OURS, LLAMA, IK = "SIM0", "llama.cpp", "ik"
PEERS = LLAMA, IK
_REPACKS = {"stored": False, "repacked": True}


@dataclass
class Result:
    label: str
    splits: int
    error: float  # the NMSE of SIM0's logits against llama.cpp's
    rates: dict[Work, dict[str, list[float]]] = field(default_factory=dict)  # tokens a second
    read_limits: list[float] = field(default_factory=list)  # of generation
    ik_problem: str = ""

    @property
    def agrees(self) -> bool:
        return self.error < MAX_NMSE

    def ratio(self, work: Work, peer: str) -> float | None:
        rates = self.rates.get(work, {})
        return median(rates[OURS]) / median(rates[peer]) if peer in rates else None


class _Contest:
    def __init__(self, label: str, host: PythonHost, options: argparse.Namespace) -> None:
        self._host, self._options = host, options
        self._expected = host.logits(False)
        self._layouts: dict[str, Ik] = {}  # those that have worked so far
        self.result = Result(label, host.splits, median_error(host.logits(True), self._expected))

    @contextmanager
    def _unless_it_fails(self, layout: str) -> Iterator[Ik]:
        try:
            yield self._layouts[layout]
        except IkError as error:
            print(f"{self.result.label}: ik with {layout} weights {error}", file=sys.stderr)
            self.result.ik_problem = error.verdict
            del self._layouts[layout]

    def admit(self, layout: str, ik: Ik, path: Path) -> None:
        self._layouts[layout] = ik
        cache = gguf.GGMLQuantizationType[self._options.cache.upper()].value
        with self._unless_it_fails(layout):
            ik.load(path, _REPACKS[layout], self._options.threads, cache, self._host.past)
            logits = ik.logits(self._host.tokens[: len(self._expected)])
            if not (error := median_error(logits, self._expected)) < MAX_NMSE:
                raise IkError("differs", f"its logits have an NMSE of {error:.0e}")

    def time(self, work: Work, tokens: int, bytes_each: int = 0) -> None:
        """With `bytes_each`, only reading that much for each token takes a turn too."""
        ik_rates = defaultdict(list)
        read = partial(plain_read, bytes_each, self._options.threads)

        def again_after_the_others(turns: int) -> bool:
            for layout in [*self._layouts]:
                with self._unless_it_fails(layout) as ik:
                    rate = ik.rate(work, self._host.tokens[:tokens])
                    ik_rates[layout].append(rate)
            if bytes_each:
                read(1)
                self.result.read_limits.append(tokens / seconds(lambda: read(tokens)))
            return bool(turns < self._options.repeats)

        rates = take_turns(self._host, work, tokens, again_after_the_others)
        self.result.rates[work] = {OURS: rates.sim, LLAMA: rates.plain}
        if self._layouts:
            self.result.rates[work][IK] = max(map(ik_rates.__getitem__, self._layouts), key=median)


def measure(label: str, path: Path, depth: int, options: argparse.Namespace) -> Result:
    """A model on whose logits SIM0 and llama.cpp differ is not timed."""
    with ExitStack() as stack:
        host = stack.enter_context(closing(PythonHost(path, options.threads, depth, options.cache)))
        contest = _Contest(label, host, options)
        if contest.result.agrees:
            for layout in _REPACKS if options.ik else ():
                contest.admit(layout, stack.enter_context(closing(Ik(options.ik))), path)
            size = bytes_per_token(path, depth + options.tokens // 2, options.cache)
            contest.time("prompt", options.prompt)
            contest.time("generate", options.tokens, size)
    return contest.result
