"""The cost of small calls, and what a second thread gains."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
lazy import torch

import backend
from benchmarks.ops.measure import device, plan_call
from benchmarks.ops.workload import Workload, to_numpy, to_torch
from benchmarks.reporting import markdown, times
from testops.data.inputs import generator, uniform
from testops.judging.timing import Call, time_in_turns

_CHAIN = 1000


def _chain(op: Any, x: Any) -> Call:
    node = backend.input("x", x.shape)
    for _ in range(_CHAIN):
        node = op(node)
    return partial(backend.compile(node, ["SIM0"]).run, x=x)


def small_calls(with_torch: bool, seconds: float) -> str:
    x = uniform(generator(0, "small"), "f32", (16, 16))
    turn = np.linalg.qr(x)[0]  # keeps a long chain of products in range
    heads, index = x.reshape(1, 1, 16, 16), np.arange(16)
    eager: dict[str, Call] = {
        "soft_max": partial(backend.soft_max, x),
        "add": partial(backend.add, x, x),
        "rms_norm": partial(backend.rms_norm, x),
        "mul_mat": partial(backend.mul_mat, x, x),
        "flash_attn_ext": partial(backend.flash_attn_ext, heads, heads, heads),
        "argmax": partial(backend.argmax, x, 1),
        "gather": partial(backend.gather, x, index),
        "scatter_max": partial(backend.scatter_max, x, index, dim_size=16),
    }
    nodes = {
        "soft_max": backend.soft_max,
        "add": partial(backend.add, x),
        "rms_norm": backend.rms_norm,
        "mul_mat": partial(backend.mul_mat, turn),
    }
    entries: list[tuple[str, Call, int]]
    entries = [(f"eager {name}", call, 1) for name, call in eager.items()]
    for name, op in nodes.items():
        entries.append((f"{name} node in a plan", _chain(op, x), _CHAIN))
    if with_torch:
        entries.append(("torch.softmax", partial(torch.softmax, to_torch(x), -1), 1))

    rows = []
    for name, call, count in entries:
        call()
        [timing] = time_in_turns([call], seconds)
        cost = timing.seconds * 1e6 / count
        rows.append([name, f"{cost:.2f} ±{timing.spread:.0%}"])
    return markdown(rows, ["Call on 16 x 16", "Microseconds"])


def scaling(workloads: Sequence[Workload], seconds: float) -> str:
    rows = []
    for workload in workloads:
        operands = workload.operands(generator(0, workload.label))
        is_right = workload.checker(operands)
        calls = [plan_call(workload, operands, device("SIM0", threads=n)) for n in (1, 2)]
        if not all(is_right(to_numpy(call())) for call in calls):
            raise SystemExit(f"SIM0's answer is wrong: {workload.label}")
        one, two = (workload.flops / t.seconds / 1e9 for t in time_in_turns(calls, seconds))
        rows.append([workload.label, f"{one:.0f}", f"{two:.0f}", times(two / one)])
    return markdown(rows, ["Work", "1 thread, GFLOP/s", "2 threads", "Gain"])
