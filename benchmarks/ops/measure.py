"""Checks and times the contenders for one row, and measures this machine's limits."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np

import backend
from backend.devices.sim.extension import ffi, lib
from benchmarks.ops.table import Row
from benchmarks.ops.workload import Workload, to_numpy
from testops.data.inputs import generator, storage
from testops.judging import timing
from testops.judging.timing import Call, Timing

OURS = ("eager", "packed", "plan")
PEERS = ("ggml", "PyTorch", "NumPy")
_SLOW_SECONDS = 0.1
_HOPELESS = 2.5  # a slow peer this far behind another is timed only once


@dataclass
class Measurement:
    row: Row
    nbytes: int
    timings: dict[str, Timing] = field(default_factory=dict)  # each contender's fastest way
    wrong: list[str] = field(default_factory=list)

    def rate(self, name: str) -> float:
        """In GFLOP/s or GB/s."""
        return (self.row.workload.flops or self.nbytes) / self.timings[name].seconds / 1e9

    def ratio(self, name: str) -> float | None:
        """The speed of one of our ways over that of the best peer."""
        ours = self.timings.get(name if name != "packed" or self.row.workload.packs else "eager")
        peers = [self.timings[peer].seconds for peer in PEERS if peer in self.timings]
        return min(peers) / ours.seconds if ours and peers else None


@cache
def device(name: str, **options: Any) -> Any:
    return backend.get(name, **options)


def plan_call(workload: Workload, operands: Sequence[Any], sim: backend.Backend) -> Call:
    """A compiled plan, with the weights packed where the op takes that."""
    first, *rest = operands
    constants = map(backend.constant, [backend.pack(first) if workload.packs else first, *rest])
    return backend.compile(workload.op([*constants], workload.output()), [sim]).run


def _ggml_calls(workload: Workload, operands: Sequence[Any]) -> Iterator[Call]:
    may_repack = workload.packs and isinstance(operands[0], backend.Quantized)
    for repack in (False, True) if may_repack else (False,):
        ggml = device("ggml:CPU", threads=device("SIM0").threads, repack=repack)
        try:
            yield backend.compile(workload.ggml(operands), [ggml]).run
        except backend.Unsupported:
            return


def _contenders(
    workload: Workload, peers: Sequence[str], operands: Sequence[Any]
) -> Iterator[tuple[str, Call]]:
    yield "eager", partial(workload.op, operands, workload.output())
    if workload.packs:
        operands_packed = [backend.pack(operands[0]), *operands[1:]]
        yield "packed", partial(workload.op, operands_packed, workload.output())
    yield "plan", plan_call(workload, operands, device("SIM0"))
    ways: dict[str, Callable[[Sequence[Any]], Any]] = {
        "ggml": partial(_ggml_calls, workload),
        "PyTorch": workload.torch,
        "NumPy": workload.numpy,
    }
    for peer in peers:
        yield from ((peer, call) for call in ways[peer](operands))


def _clocked(call: Call) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def measure(row: Row, peers: Sequence[str], seconds: float) -> Measurement:
    workload = row.workload
    weights, *rest = operands = workload.operands(generator(0, workload.label))
    is_right = workload.checker(operands)
    result = Measurement(row, workload.nbytes(operands))
    copies = timing.copies_to_evict(storage(weights).nbytes) if row.cold else 1
    sets = [operands, *([weights.copy(), *rest] for _ in range(copies - 1))]

    entrants: list[tuple[str, Call, float]] = []
    for group in zip(*(_contenders(workload, peers, each) for each in sets), strict=True):
        name, call = group[0]
        first, answer = _clocked(call)
        if not is_right(to_numpy(answer)):
            result.wrong.append(name)
        elif first > 5 * _SLOW_SECONDS and not row.cold:  # no start-up cost explains this much
            entrants.append((name, call, first))
        else:
            call = timing.rotation([call for _, call in group]) if row.cold else call
            entrants.append((name, call, _clocked(call)[0]))

    best = min((once for name, _, once in entrants if name in PEERS), default=math.inf)
    cutoff = max(_SLOW_SECONDS, _HOPELESS * best)
    in_turns = [call for name, call, once in entrants if name in OURS or once <= cutoff]
    timings = dict(zip(in_turns, timing.time_in_turns(in_turns, seconds), strict=True))
    for name, call, once in entrants:
        measured = timings.get(call, Timing(once, 0, 1))
        if name not in result.timings or measured.seconds < result.timings[name].seconds:
            result.timings[name] = measured
    return result


def limits(seconds: float) -> dict[str, float]:
    """Multiply-add peaks in GOP/s, and reads from L3 and from memory in GB/s."""
    threads = device("SIM0").threads
    probes = {
        type: partial(lib.sim_probe_multiply, type.encode(), 200_000, threads)
        for type in ("f32", "bf16", "i16", "i8")
    }
    data = np.ones(8 * timing.cache_bytes(), np.uint8)
    for name, size in (("L3", timing.cache_bytes() // 4), ("memory", data.size)):
        probes[name] = partial(lib.sim_probe_read, ffi.from_buffer(data), size, threads)
    work = {name: amount for name, probe in probes.items() if (amount := probe())}
    timings = timing.time_in_turns([probes[name] for name in work], seconds)
    return {name: work[name] / t.seconds / 1e9 for name, t in zip(work, timings, strict=True)}
