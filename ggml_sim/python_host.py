"""llama-cpp-python as the host of a comparison."""

import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import llama_cpp
import numpy as np

from ggml_sim.compare import MOST_TOKENS, Agreement, Work
from ggml_sim.llama import Llama, nmse

PAUSE = 0.02  # for the last contender's threads to stop spinning
MAX_NMSE = 0.02  # each side rounds activations to 8 bits in its own way, in every layer
CHECKED_TOKENS = 9


def seconds(work: Callable[[], object]) -> float:
    time.sleep(PAUSE)
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def batches_of(work: Work, tokens: list[int]) -> list[list[int]]:
    return [tokens] if work == "prompt" else [[token] for token in tokens]


def median_error(actual: Any, expected: Any) -> float:
    """The NMSE of the median token's logits, since rounding may send one to another expert."""
    return float(np.median(list(map(nmse, actual, expected, strict=False))))


class PythonHost:
    """Work starts after `depth` tokens. The plugin must have been loaded.

    Both sides stay loaded if that takes under half of the machine's memory, and else take turns.
    """

    name = f"llama-cpp-python {llama_cpp.__version__}"

    def __init__(self, model: Path, threads: int, depth: int = 0, cache: str = "f16") -> None:
        self._length = depth + MOST_TOKENS["prompt"]
        self._load = partial(Llama, model, threads=threads, cache=cache, n_ctx=self._length)
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        self._both_fit = 2 * model.stat().st_size < memory / 2
        self._sides: dict[bool, Llama] = {}
        self._depth, self._state = 0, None
        sim = self._side(True)
        self.splits = sim.splits
        tokens = np.random.default_rng(0).integers(sim.vocabulary_size, size=self._length).tolist()
        for start in range(0, depth, MOST_TOKENS["prompt"]):
            sim.decode(tokens[start:depth][: MOST_TOKENS["prompt"]])
        self._depth, self._state = depth, sim.save() if depth else None
        self.past: list[int] = tokens[:depth]
        self.tokens: list[int] = tokens[depth:]

    def _side(self, sim: bool) -> Llama:
        if sim not in self._sides:
            if not self._both_fit:
                self.close()
            self._sides[sim] = self._load(sim)
            self._sides[sim].decode([0])  # the first run touches every page
            if self._state:
                self._sides[sim].restore(self._state)
        self._sides[sim].truncate(self._depth)
        return self._sides[sim]

    def rate(self, sim: bool, work: Work, tokens: int) -> float:
        model, batches = self._side(sim), batches_of(work, self.tokens[:tokens])
        return sum(map(len, batches)) / seconds(lambda: [model.decode(batch) for batch in batches])

    def logits(self, sim: bool) -> Any:
        """After each of the first few tokens."""
        return self._side(sim).decode(self.tokens[:CHECKED_TOKENS], keep=CHECKED_TOKENS).copy()

    def logits_error(self) -> float:
        return median_error(self.logits(True), self.logits(False))

    def agreement(self) -> Agreement:
        error = self.logits_error()
        return Agreement(error < MAX_NMSE, f"the logits have an NMSE of {error:.0e}")

    def close(self) -> None:
        while self._sides:
            self._sides.popitem()[1].close()
