"""Checks and times the contenders for one row, and measures this machine's limits."""

import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np

import backend
from backend.devices.sim.extension import ffi, lib
from benchmarks.ik.process import IkError
from benchmarks.ops.ik_peer import IkPeer
from benchmarks.ops.table import Row
from benchmarks.ops.workload import Check, Workload, to_numpy
from testops.data.inputs import generator, storage
from testops.judging import timing
from testops.judging.timing import Call, Elsewhere, Timing, clocked

OURS = ("eager", "plan")
LIBRARIES = ("ggml", "PyTorch", "NumPy")  # the peers in this process
IK = "ik"
PEERS = (*LIBRARIES, IK)
_TURNS = 3
_SLOW_SECONDS = 0.25  # more than any start-up cost explains
_HOPELESS = 2.5  # a slow peer this far behind another is timed only once


@dataclass
class Measurement:
    row: Row
    nbytes: int
    timings: dict[str, Timing] = field(default_factory=dict)  # each contender's fastest way
    wrong: list[str] = field(default_factory=list)
    ik_problem: str = ""

    def rate(self, name: str) -> float:
        """In GFLOP/s or GB/s."""
        return (self.row.workload.flops or self.nbytes) / self.timings[name].seconds / 1e9

    def ratio(self, name: str, peers: Sequence[str] = PEERS) -> float | None:
        """The speed of one of our ways over that of the best of these peers."""
        ours = self.timings.get(name)
        theirs = [self.timings[peer].seconds for peer in peers if peer in self.timings]
        return min(theirs) / ours.seconds if ours and theirs else None


@dataclass(frozen=True)
class _Entrant:
    name: str
    call: Call | Elsewhere
    once: float  # seconds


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
    yield "plan", plan_call(workload, operands, device("SIM0"))
    ways: dict[str, Callable[[Sequence[Any]], Any]] = {
        "ggml": partial(_ggml_calls, workload),
        "PyTorch": workload.torch,
        "NumPy": workload.numpy,
    }
    for peer in peers:
        yield from ((peer, call) for call in ways[peer](operands))


def _local_entrants(
    result: Measurement, peers: Sequence[str], sets: Sequence[Sequence[Any]], is_right: Check
) -> Iterator[_Entrant]:
    """Each rotates through the `sets` of operands."""
    for group in zip(*(_contenders(result.row.workload, peers, s) for s in sets), strict=True):
        name, call = group[0]
        first, answer = clocked(call)
        if not is_right(to_numpy(answer)):
            result.wrong.append(name)
        elif len(sets) == 1:
            yield _Entrant(name, call, first)
        else:
            yield _Entrant(name, timing.rotation([call for _, call in group]), first)


def _time(result: Measurement, entrants: Sequence[_Entrant], seconds: float) -> None:
    best = min((each.once for each in entrants if each.name in PEERS), default=math.inf)
    cutoff = max(_SLOW_SECONDS, _HOPELESS * best)
    in_turns = [each.call for each in entrants if each.name in OURS or each.once <= cutoff]
    timings = dict(zip(in_turns, timing.time_in_turns(in_turns, seconds, _TURNS), strict=True))
    for each in entrants:
        measured, so_far = timings.get(each.call, Timing(each.once, 0, 1)), result.timings
        if each.name not in so_far or measured.seconds < so_far[each.name].seconds:
            so_far[each.name] = measured


def measure(
    row: Row, peers: Sequence[str], seconds: float, ik: IkPeer | None = None
) -> Measurement:
    workload = row.workload
    weights, *rest = operands = workload.operands(generator(0, workload.label))
    is_right = workload.checker(operands)
    result = Measurement(row, workload.nbytes(operands))
    copies = timing.copies_to_evict(storage(weights).nbytes) if row.cold else 1
    sets = [operands, *([weights.copy(), *rest] for _ in range(copies - 1))]
    local = list(_local_entrants(result, peers, sets, is_right))
    try:
        layouts = ik.layouts(workload, operands, copies) if ik else []
        right = [_Entrant(IK, each.call, each.seconds) for each in layouts if is_right(each.answer)]
        if layouts and not right:
            result.wrong.append(IK)
        _time(result, [*local, *right], seconds)
    except IkError as error:
        print(f"{row.label}: ik {error}", file=sys.stderr)
        result.ik_problem = error.verdict
        _time(result, local, seconds)
    return result


def limit(name: str, seconds: float) -> float:
    """The peak of a type's multiply-adds in GOP/s, or of reads from "L3" or "memory" in GB/s.
    It is 0 for a type that the instruction set does not multiply."""
    threads = device("SIM0").threads
    probe = partial(lib.sim_probe_multiply, name.encode(), 200_000, threads)
    if name in ("L3", "memory"):
        size = timing.cache_bytes() // 4 if name == "L3" else 8 * timing.cache_bytes()
        data = ffi.from_buffer(np.ones(size, np.uint8))
        probe = partial(lib.sim_probe_read, data, size, threads)
    time.sleep(timing.PAUSE_SECONDS)
    work: float = probe()
    return work and work / timing.time_in_turns([probe], seconds)[0].seconds / 1e9
