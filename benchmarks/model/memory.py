"""The memory that a model takes, and how much of it a token reads."""

import argparse
import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from functools import cache, lru_cache, partial
from pathlib import Path

import gguf
import numpy as np

import backend
from backend.devices.sim.extension import ffi, lib
from ggml_sim.compare import MOST_TOKENS
from ggml_sim.llama import Llama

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
            total += tensor.n_bytes // int(tensor.shape[-1]) * used
        elif "token_embd" not in tensor.name or (tied and tensor.name == "token_embd.weight"):
            total += tensor.n_bytes
        if tensor.name.endswith(("attn_k.weight", "attn_v.weight")):
            total += depth * int(tensor.shape[1]) // block * size
    return total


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
