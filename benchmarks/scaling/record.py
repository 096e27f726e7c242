"""Runs a model with the core's trace on. The core reads its switches once, so each recording has a
process of its own."""

import multiprocessing
import os
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile

import llama_cpp
import numpy as np

import backend
from benchmarks.scaling.trace import Step, least_disturbed, read_steps
from ggml_sim.llama import Llama

BATCH = 512


@dataclass(frozen=True)
class Request:
    model: Path
    batches: Sequence[int]  # the tokens of each piece of work
    threads: Sequence[int]
    depth: int
    repeats: int
    plugin: Path | None


@dataclass(frozen=True)
class Recording:
    steps: list[Step]
    layers: int
    wall: int  # nanoseconds, with llama.cpp's own part and the writing of the trace


type Recordings = dict[tuple[int, int], Recording]  # by tokens and threads


class _Model(Llama):
    @property
    def layers(self) -> int:
        return int(llama_cpp.llama_model_n_layer(self._model))

    def use_threads(self, threads: int) -> None:
        llama_cpp.llama_set_n_threads(self._context, threads, threads)


def _record(request: Request, pieces: bool) -> Recordings:
    found = {}
    with NamedTemporaryFile("r") as trace:
        os.environ["GGML_SIM_TRACE"] = trace.name
        os.environ["GGML_SIM_TRACE_PIECES"] = "1" * pieces
        backend.load_plugin(request.plugin)
        length = request.depth + max(request.batches)
        model = _Model(request.model, True, max(request.threads), n_ctx=length)
        tokens = np.random.default_rng(0).integers(model.vocabulary_size, size=length).tolist()
        past, tokens = tokens[: request.depth], tokens[request.depth :]
        for start in range(0, len(past), BATCH):
            model.decode(past[start : start + BATCH])
        state = model.save() if past else None
        for batch in request.batches:
            for threads in request.threads:
                model.use_threads(threads)
                repeats, walls = [], []
                for _ in range(request.repeats * (1 if batch >= BATCH // 8 else 4)):
                    model.restore(state) if state else model.truncate(0)
                    trace.read()
                    start = time.perf_counter_ns()
                    model.decode(tokens[:batch])
                    walls.append(time.perf_counter_ns() - start)
                    repeats.append(trace.readlines())
                steps = least_disturbed([read_steps(lines) for lines in repeats])
                found[batch, threads] = Recording(steps, model.layers, min(walls))
        model.close()
    return found


def record(request: Request, pieces: bool) -> Recordings:
    """With `pieces`, one thread does and times every piece. Without, the threads are real."""
    # llama.cpp's own idle threads must not spin on the core that is being timed.
    before = os.environ.copy()
    os.environ.update({"OMP_WAIT_POLICY": "passive"} if pieces else {})
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(_record, request, pieces).result()
    finally:
        os.environ.clear()
        os.environ.update(before)
