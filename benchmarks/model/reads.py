"""The read limit: what a step of generation must read, and the time that only reading it takes."""

import ctypes
from collections.abc import Sequence
from functools import cache, lru_cache, partial
from pathlib import Path

import gguf
import llama_cpp
import numpy as np

from backend.devices.sim.extension import ffi, lib
from benchmarks.host_ggml import Tensor
from ggml_sim.python_host import PythonHost, Step, seconds

_ROUTES = "ffn_moe_topk-"  # and the layer: llama.cpp's name for the experts that each token takes

_ones = lru_cache(1)(partial(np.ones, dtype=np.uint8))


def seconds_to_read(size: int, threads: int, times: int) -> float:
    read = partial(lib.sim_probe_read, ffi.from_buffer(_ones(size)), size, threads)
    read()
    return seconds(lambda: [read() for _ in range(times)])


@cache
def weight_bytes(path: Path) -> tuple[int, dict[int, int]]:
    """Of the weights that every step reads, and of one expert of each layer that has them."""
    tensors = gguf.GGUFReader(path).tensors
    tied = all(tensor.name != "output.weight" for tensor in tensors)
    common, experts = 0, dict[int, int]()
    for tensor in tensors:
        if "_exps" in tensor.name:
            layer = int(tensor.name.split(".")[1])
            experts[layer] = experts.get(layer, 0) + tensor.n_bytes // int(tensor.shape[-1])
        elif "token_embd" not in tensor.name or (tied and tensor.name == "token_embd.weight"):
            common += tensor.n_bytes
    return common, experts


def bytes_per_step(path: Path, host: PythonHost, steps: Sequence[Step], keep: int) -> int:
    """On average: the weights, each expert that plain llama.cpp routes a token to, and the
    sequences' caches and recurrent states."""
    common, experts = weight_bytes(path)
    touched: set[tuple[int, int]] = set()

    @llama_cpp.ggml_backend_sched_eval_callback  # type: ignore[untyped-decorator]
    def watch(address: int, ask: bool, _: None) -> bool:
        node = Tensor.from_address(address)
        if ask:
            return node.name.removeprefix(_ROUTES).isdecimal()
        layer = int(node.name.removeprefix(_ROUTES))
        for token in range(node.ne[1]):
            row = (ctypes.c_int32 * node.ne[0]).from_address(node.data + token * node.nb[1])
            touched.update((layer, expert) for expert in row)
        return True

    model, total = host.side(False, len(steps[0]), cb_eval=watch), 0
    for step in steps:
        touched.clear()
        model.decode(*step, keep=keep)
        total += common + sum(experts[layer] for layer, _ in touched)
        total += sum(map(model.sequence_bytes, range(len(step))))
    return total // len(steps)
