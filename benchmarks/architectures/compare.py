"""Runs an architecture in plain llama.cpp and on SIM0, in a process of its own."""

import multiprocessing
import os
import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import llama_cpp as api
import numpy as np

import backend
from benchmarks.architectures.files import write
from benchmarks.architectures.metadata import OBSTACLES
from benchmarks.synthetic import Design
from ggml_sim import PluginError
from ggml_sim.llama import Llama, nmse

PROMPT, SINGLES = 37, 5  # tokens; the prompt is longer than the sliding windows
# ggml's attention sums in f16. With other weights than f32, each side also rounds activations.
MAX_NMSE_F32, MAX_NMSE = 1e-5, 2e-2
TIMEOUT = 120  # seconds


@dataclass(frozen=True)
class Outcome:
    built: bool = False  # plain llama.cpp ran it
    splits: int = 0
    errors: tuple[float, ...] = ()  # NMSE of the prompt's outputs, and of the single tokens'
    agrees: bool = False
    problem: str = ""


class _AnyModel(Llama):
    def outputs(self, tokens: list[int]) -> list[Any]:
        """A row for each token, of the prompt and of those that follow it one by one."""
        prompt = tokens[:PROMPT]
        if not self._memory or "= llama-embed\n" in self.log:  # it has a cache, but no logits
            return [self._embed(prompt, api.llama_decode if self._memory else api.llama_encode)]
        if api.llama_model_has_encoder(self._model):
            encoded = self._embed(prompt, api.llama_encode)
            if not api.llama_model_has_decoder(self._model):
                return [encoded]
        logits = self.decode(prompt, keep=PROMPT).copy()
        return [logits, np.vstack([self.decode([token]).copy() for token in tokens[PROMPT:]])]

    def _embed(self, tokens: list[int], run: Callable[[Any, Any], int]) -> Any:
        api.llama_set_embeddings(self._context, True)
        kept_alive = (api.llama_token * len(tokens))(*tokens)
        batch = api.llama_batch_get_one(kept_alive, len(tokens))
        if status := run(self._context, batch):
            raise PluginError(f"llama.cpp gave {status}")
        shape = len(tokens), api.llama_model_n_embd_out(self._model)
        rows = np.ctypeslib.as_array(api.llama_get_embeddings(self._context), shape).copy()
        api.llama_set_embeddings(self._context, False)
        return rows


def _error(actual: Any, expected: Any, quantile: float) -> float:
    """Not the worst token's, since rounding may send one to another expert. Any NaN shows."""
    # Some models forbid tokens with huge logits, beside which no error could be seen.
    forbidden = (actual == expected) & (abs(expected) > 1e30)
    rows = (np.where(forbidden, 0, side) for side in (actual, expected))
    return float(np.quantile(list(map(nmse, *rows, strict=False)), quantile))


def _measure(
    architecture: str, design: Design, flash: bool, path: Path, report: Callable[[Outcome], None]
) -> None:
    tokens = np.random.default_rng(0).integers(design.vocabulary, size=PROMPT + SINGLES).tolist()
    flash &= architecture != "plm"  # with which llama.cpp aborts
    settings: dict[str, Any] = {"n_ctx": design.context, "n_batch": 64, "n_ubatch": 64}
    settings |= {"pooling_type": api.LLAMA_POOLING_TYPE_NONE, "flash_attn_type": -1 if flash else 0}
    write(architecture, path, design)
    with _AnyModel(path, False, 1, **settings) as model:
        expected = model.outputs(tokens)
    if not all(np.isfinite(rows).all() and rows.any() for rows in expected):
        raise PluginError("plain llama.cpp's outputs are zero or not finite")
    report(Outcome(built=True))
    with _AnyModel(path, True, 2, **settings) as model:
        actual, splits = model.outputs(tokens), model.splits
    # Such a graph is whole too, but only because llama.cpp built it of simpler ops.
    if given_up := re.findall(r"(.*) not supported, set to disabled", model.log):
        raise PluginError(f"llama.cpp turned off {given_up[0]}")
    exact = design.kind == design.embedding_kind == "F32"
    limit, quantile = (MAX_NMSE_F32, 0.9) if exact else (MAX_NMSE, 0.5)
    errors = tuple(_error(*pair, quantile) for pair in zip(actual, expected, strict=True))
    report(Outcome(True, splits, errors, all(error < limit for error in errors)))


def _child(architecture: str, design: Design, flash: bool, folder: Path, pipe: Connection) -> None:
    os.environ["GGML_NO_BACKTRACE"] = "1"
    os.dup2(os.open(folder / "stderr", os.O_WRONLY), 2)
    _measure(architecture, design, flash, folder / "model.gguf", pipe.send)


def _reason(stderr: str) -> str:
    causes = re.findall(r"(?:error loading model.*?|failed to initialize.*?|Error): (.*)", stderr)
    lines = [cause for cause in causes if not cause.startswith("llama.cpp could")]
    return re.sub(r"^/\S*/", "", (lines or causes or stderr.strip().splitlines() or [""])[-1])


def compare(architecture: str, design: Design, flash: bool = True) -> Outcome:
    """The calling process must not have run a model, since threads do not survive a fork."""
    backend.load_plugin()
    processes = multiprocessing.get_context("fork")
    receiver, sender = processes.Pipe(duplex=False)
    with tempfile.TemporaryDirectory() as name, receiver, sender:
        stderr = Path(name, "stderr")
        stderr.touch()
        arguments = architecture, design, flash, Path(name), sender
        child = processes.Process(target=_child, args=arguments, daemon=True)
        child.start()
        child.join(TIMEOUT)
        hung = child.is_alive()
        child.kill()
        child.join()
        outcome = Outcome()
        while receiver.poll():
            outcome = receiver.recv()
        if not child.exitcode:
            return outcome
        reason = "it did not finish" if hung else _reason(stderr.read_text(errors="replace"))
        reason = OBSTACLES.get(architecture, reason)
        return replace(outcome, agrees=False, problem=reason or f"exit code {child.exitcode}")
