"""llama-cpp-python as the host of a comparison."""

import os
import time
from collections.abc import Callable, Sequence
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any

import llama_cpp
import numpy as np

from ggml_sim.compare import MOST_TOKENS, Agreement, Work
from ggml_sim.llama import Llama, nmse

PAUSE = 0.02  # for the last contender's threads to stop spinning
MAX_NMSE = 0.02  # each side rounds activations to 8 bits in its own way, in every layer
CHECKED_TOKENS = 9

type Step = Sequence[Sequence[int]]  # one batch: the tokens that each sequence gets


def seconds(work: Callable[[], object]) -> float:
    time.sleep(PAUSE)
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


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
        self._load = partial(Llama, model, threads=threads, cache=cache)
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        self._both_fit = 2 * model.stat().st_size < memory / 2
        self._sides: dict[bool, Llama] = {}
        self._settings: dict[bool, dict[str, Any]] = {}  # of each side's context
        self._states: dict[int, Any] = {}  # a sequence at the depth, by the number of sequences
        sim = self._empty_side(True, 1)
        self.splits = sim.splits
        tokens = np.random.default_rng(0).integers(sim.vocabulary_size, size=self._length).tolist()
        self.past: list[int] = tokens[:depth]
        self.tokens: list[int] = tokens[depth:]

    def _empty_side(self, sim: bool, sequences: int, **settings: Any) -> Llama:
        settings |= {"n_seq_max": sequences, "n_ctx": sequences * self._length}
        if sim not in self._sides:
            if not self._both_fit:
                self.close()
            self._sides[sim] = self._load(sim, **settings)
            self._sides[sim].decode([0])  # the first run touches every page
        elif settings != self._settings[sim]:
            self._sides[sim].open_context(**settings)
            self._sides[sim].decode([0])
        self._settings[sim] = settings
        self._sides[sim].truncate(0)
        return self._sides[sim]

    def side(self, sim: bool, sequences: int = 1, **settings: Any) -> Llama:
        """With so many sequences, each at the depth. They are restored to it, since a recurrent
        state cannot be cut back."""
        if self.past and sequences not in self._states:
            model = self._empty_side(True, sequences)
            for tokens in batched(self.past, MOST_TOKENS["prompt"], strict=False):
                model.decode(tokens)
            self._states[sequences] = model.save_sequence()
        model = self._empty_side(sim, sequences, **settings)
        for sequence in range(sequences) if self.past else ():
            model.restore_sequence(self._states[sequences], sequence)
        return model

    def time(self, sim: bool, steps: Sequence[Step], keep: int = 1) -> float:
        model = self.side(sim, len(steps[0]))
        return seconds(lambda: [model.decode(*step, keep=keep) for step in steps])

    def rate(self, sim: bool, work: Work, tokens: int) -> float:
        taken = self.tokens[:tokens]
        return tokens / self.time(sim, [[taken]] if work == "prompt" else [[[t]] for t in taken])

    def logits(self, sim: bool) -> Any:
        """After each of the first few tokens."""
        return self.side(sim).decode(self.tokens[:CHECKED_TOKENS], keep=CHECKED_TOKENS).copy()

    def logits_error(self) -> float:
        return median_error(self.logits(True), self.logits(False))

    def agreement(self) -> Agreement:
        error = self.logits_error()
        return Agreement(error < MAX_NMSE, f"the logits have an NMSE of {error:.0e}")

    def close(self) -> None:
        while self._sides:
            self._sides.popitem()[1].close()
