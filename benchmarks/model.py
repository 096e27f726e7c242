"""Time whole models in llama.cpp, plain and with SIM0, in turns.

    python -m benchmarks.model MODEL.gguf [...]

It is `ggml-sim compare`, at several depths and beside the limit that memory sets. Both sides have
llama.cpp's default settings, and must agree on the logits before they are timed.
"""

import argparse
import multiprocessing
import os
import re
import statistics
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import cache, lru_cache, partial
from pathlib import Path

import gguf
import numpy as np
from tabulate import tabulate

import backend
from backend.devices.sim.extension import ffi, lib
from ggml_sim.compare import MOST_TOKENS, RATE_HEADERS, take_turns
from ggml_sim.llama import Llama
from ggml_sim.python_host import MAX_NMSE, PythonHost, seconds

PROMPT = MOST_TOKENS["prompt"]

_reader = cache(gguf.GGUFReader)
_ones = lru_cache(1)(partial(np.ones, dtype=np.uint8))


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


def speed_rows(path: Path, depth: int, options: argparse.Namespace) -> list[list[object]]:
    size = bytes_per_token(path, depth + options.tokens // 2, options.cache)
    read = partial(plain_read, size, options.threads, options.tokens)
    limits = []

    def again_after_reading(turns: int) -> bool:
        limits.append(options.tokens / seconds(read))
        return bool(turns < options.repeats)

    with closing(PythonHost(path, options.threads, depth, options.cache)) as host:
        error = host.logits_error()
        if not error < MAX_NMSE:
            raise SystemExit(f"{path}: the logits differ, with an NMSE of {error:.1e}")
        prompt = take_turns(host, "prompt", PROMPT, lambda turns: turns < options.repeats)
        plain_read(size, options.threads, 1)
        generate = take_turns(host, "generate", options.tokens, again_after_reading)
    share = f"{statistics.median(generate.sim) / statistics.median(limits):.0%}"
    return [
        [path.stem, work, depth, *rates.cells(), of_limit, host.splits, f"{error:.0e}"]
        for work, rates, of_limit in (("prompt", prompt, ""), ("generate", generate, share))
    ]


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("-t", "--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("-d", "--depths", type=int, nargs="+", default=[0, 4096])
    parser.add_argument("-n", "--tokens", type=int, default=32, help="tokens to generate")
    parser.add_argument("-r", "--repeats", type=int, default=3)
    parser.add_argument("--cache", default="f16", help="the type of the KV cache")
    parser.add_argument("--plugin", type=Path, help="another build than the installed one")
    parser.add_argument("--memory", action="store_true", help="measure peak memory instead")
    options = parser.parse_args()
    if options.models[0].suffix == ".so":
        options.plugin = options.models.pop(0)
    backend.load_plugin(options.plugin)

    if options.memory:
        headers = ["model", "mmap", "plain, MiB", "SIM0, MiB", "ratio"]
        rows = [row for path in options.models for row in memory_rows(path, options)]
    else:
        headers = ["model", "work", "depth", *RATE_HEADERS]
        headers += ["of read limit", "splits", "logits NMSE"]
        runs = ((path, depth) for path in options.models for depth in options.depths)
        rows = [row for run in runs for row in speed_rows(*run, options)]
    print(tabulate(rows, headers, "github", disable_numparse=True))


if __name__ == "__main__":
    main()
