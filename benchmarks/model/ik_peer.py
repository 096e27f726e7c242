"""ik_llama.cpp with one model, in one of its two weight layouts."""

from pathlib import Path
from typing import Any

from benchmarks.ik.process import IkProcess
from ggml_sim.compare import Work
from ggml_sim.python_host import batches_of, seconds


class Ik(IkProcess):
    def load(self, model: Path, repack: bool, threads: int, cache: int, past: list[int]) -> None:
        self.ask("model", bytes(model), repack, threads, cache, past, failure="does not load")

    def logits(self, tokens: list[int]) -> Any:
        self.ask("rewind")
        return self.ask("logits", tokens)

    def rate(self, work: Work, tokens: list[int]) -> float:
        self.ask("rewind")
        return len(tokens) / seconds(lambda: self.ask("decode", batches_of(work, tokens)))
