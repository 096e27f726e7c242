"""Time whole models in llama.cpp, plain and with SIM0, in turns.

    python -m benchmarks.model libggml-sim.so MODEL.gguf [...]

Both sides have llama.cpp's default settings, and must agree on the logits before they are timed.
"""

import argparse
import multiprocessing
import os
import re
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache, lru_cache, partial
from pathlib import Path

import gguf
import numpy as np
from tabulate import tabulate

import backend
from backend.devices.sim.extension import ffi, lib
from benchmarks.llama import Llama, nmse

PROMPT = 512
PAUSE = 0.02  # for the last contender's threads to stop spinning
MAX_NMSE = 0.02  # each side rounds activations to 8 bits in its own way, in every layer

_reader = cache(gguf.GGUFReader)
_ones = lru_cache(1)(partial(np.ones, dtype=np.uint8))


def seconds(work: Callable[[], object]) -> float:
    time.sleep(PAUSE)
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def plain_read(size: int, threads: int, times: int) -> None:
    """The least that generating so many tokens could take: reading their bytes."""
    data = ffi.from_buffer(_ones(size))
    for _ in range(times):
        lib.sim_probe_read(data, size, threads)


def bytes_per_token(path: Path, depth: int, cache: str) -> int:
    """What generating one token must read: the weights in use, and the cache."""
    reader = _reader(path)
    architecture = reader.fields["general.architecture"].contents()
    tied = all(tensor.name != "output.weight" for tensor in reader.tensors)
    block, size = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[cache.upper()]]
    total = 0
    for tensor in reader.tensors:
        if "_exps" in tensor.name:
            used = reader.fields[f"{architecture}.expert_used_count"].contents()
            total += tensor.n_bytes // int(tensor.shape[2]) * used
        elif tied or tensor.name != "token_embd.weight":
            total += tensor.n_bytes
        if tensor.name.endswith(("attn_k.weight", "attn_v.weight")):
            total += depth * int(tensor.shape[1]) // block * size
    return total


def prompt(model: Llama, tokens: Sequence[int]) -> None:
    model.decode(tokens)


def generate(model: Llama, tokens: Sequence[int]) -> None:
    for token in tokens:
        model.decode([token])


def spread(rates: Sequence[float]) -> str:
    middle = statistics.median(rates)
    return f"{middle:.1f} ±{(max(rates) - min(rates)) / 2 / middle:.0%}"


def speed_rows(path: Path, depth: int, options: argparse.Namespace) -> list[list[object]]:
    load = partial(Llama, path, threads=options.threads, cache=options.cache, n_ctx=depth + PROMPT)
    with load(sim=False) as plain, load(sim=True) as sim:
        tokens = (
            np.random.default_rng(0).integers(sim.vocabulary_size, size=depth + PROMPT).tolist()
        )
        for start in range(0, depth, PROMPT):
            sim.decode(tokens[start : min(start + PROMPT, depth)])
        if depth:
            plain.restore(sim.save())
        error = nmse(*(side.decode(tokens[depth : depth + 8], keep=8) for side in (sim, plain)))
        if not error < MAX_NMSE:
            raise SystemExit(f"{path}: the logits differ, with an NMSE of {error:.1e}")

        rows: list[list[object]] = []
        for work, count in (prompt, PROMPT), (generate, options.tokens):
            rates: dict[Llama, list[float]] = {plain: [], sim: []}
            size = bytes_per_token(path, depth + count // 2, options.cache)
            plain_read(size, options.threads, 1)
            limits = []
            for _ in range(options.repeats):
                for side, found in rates.items():
                    side.truncate(depth)
                    found.append(count / seconds(partial(work, side, tokens[depth:][:count])))
                if work is generate:
                    limits.append(
                        count / seconds(partial(plain_read, size, options.threads, count))
                    )
            before, after = map(statistics.median, rates.values())
            share = f"{after / statistics.median(limits):.0%}" if limits else ""
            row = [path.stem, work.__name__, depth, *map(spread, rates.values())]
            rows.append([*row, f"{after / before:.2f}x", share, sim.splits, f"{error:.0e}"])
        return rows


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
        prompt(model, range(PROMPT))
        generate(model, [0])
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plugin", type=Path)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("-t", "--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("-d", "--depths", type=int, nargs="+", default=[0, 4096])
    parser.add_argument("-n", "--tokens", type=int, default=32, help="tokens to generate")
    parser.add_argument("-r", "--repeats", type=int, default=3)
    parser.add_argument("--cache", default="f16", help="the type of the KV cache")
    parser.add_argument("--memory", action="store_true", help="measure peak memory instead")
    options = parser.parse_args()
    backend.load_plugin(options.plugin)

    if options.memory:
        headers = ["model", "mmap", "plain, MiB", "SIM0, MiB", "ratio"]
        rows = [row for path in options.models for row in memory_rows(path, options)]
    else:
        headers = ["model", "work", "depth", "plain, t/s", "SIM0, t/s", "ratio"]
        headers += ["of read limit", "splits", "logits NMSE"]
        runs = ((path, depth) for path in options.models for depth in options.depths)
        rows = [row for run in runs for row in speed_rows(*run, options)]
    print(tabulate(rows, headers, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
