"""The kinds of work that are timed."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import batched

from ggml_sim.python_host import Step

ALL = "prompt,generate,sequences=4,sequences=16,draft=8"
_WIDEST = 64  # tokens in a step of sequences or of a draft
_TOKENS_PER_STEP = 4  # such work has one step for this many that a lone sequence generates


@dataclass(frozen=True)
class Work:
    """Steps in which each of `sequences` gets `length` tokens."""

    title: str
    sequences: int = 1
    length: int = 1

    @property
    def is_batch(self) -> bool:
        return self.sequences * self.length > 1

    def steps(self, tokens: Sequence[int], prompt: int, generated: int) -> list[Step]:
        if self == PROMPT:
            return [[tokens[:prompt]]]
        width = self.sequences * self.length
        count = -(-generated // _TOKENS_PER_STEP) if self.is_batch else generated
        steps = batched(tokens[: min(count, len(tokens) // width) * width], width, strict=True)
        return [[*batched(step, self.length, strict=True)] for step in steps]


PROMPT, GENERATE = Work("Prompt"), Work("Generation")


def _work(name: str) -> Work:
    if found := {"prompt": PROMPT, "generate": GENERATE}.get(name):
        return found
    kind, _, count = name.partition("=")
    if count in map(str, range(2, _WIDEST + 1)):
        if kind == "draft":
            return Work(f"Draft of {count}", length=int(count))
        if kind == "sequences":
            return Work(f"{count} sequences", sequences=int(count))
    raise argparse.ArgumentTypeError(
        f"{name!r} is not prompt, generate, sequences=N or draft=N, with N from 2 to {_WIDEST}"
    )


def parse(text: str) -> list[Work]:
    return [*dict.fromkeys(map(_work, (ALL if text == "all" else text).split(",")))]
