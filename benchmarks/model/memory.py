"""The memory that a model takes."""

import argparse
import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import backend
from ggml_sim.compare import MOST_TOKENS
from ggml_sim.llama import Llama

PROMPT = MOST_TOKENS["prompt"]


def peak_memory(path: Path, sim: bool, mmap: bool, options: argparse.Namespace) -> float:
    """MiB that loading the model, a prompt and a token add to a fresh process at its fullest."""

    def status(field: str) -> float:
        return (
            int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
        )

    before = status("VmRSS")
    if sim:
        backend.load_plugin(options.plugin)
    with Llama(
        path, sim, options.threads, mmap=mmap, cache=options.cache, n_ctx=2 * PROMPT
    ) as model:
        model.decode(range(PROMPT))
        model.decode([0])
    return status("VmHWM") - before


def memory_rows(path: Path, options: argparse.Namespace) -> list[list[object]]:
    rows: list[list[object]] = []
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for mmap in False, True:
            plain, sim = (
                pool.submit(peak_memory, path, s, mmap, options).result() for s in (False, True)
            )
            rows.append(
                [
                    path.stem,
                    "on" if mmap else "off",
                    round(plain),
                    round(sim),
                    f"{sim / plain:.2f}x",
                ]
            )
    return rows
