"""Plays recorded pieces through the pool's rules, for more threads than there were.

This is a model. It takes each core to be as fast as the one that was timed.
"""

import heapq
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, inf, log2

from benchmarks.scaling.trace import Step

CLAIMED_PART = 8  # of what is left of its own share, which a thread takes at once


@dataclass(frozen=True)
class Machine:
    """Times are in nanoseconds."""

    bandwidth: float = inf  # of memory, in GB/s, which is bytes a nanosecond
    join: float = 400  # to post a job and learn that it is done, for each doubling of the threads
    theft: float = 200  # to take a piece from another thread's share


def job_time(pieces: Sequence[int], threads: int, machine: Machine) -> float:
    """Each thread does its own consecutive share, and then takes from the end of the next ones."""
    count = len(pieces)
    threads = min(threads, count)
    shares = [
        deque(pieces[count * t // threads : count * (t + 1) // threads]) for t in range(threads)
    ]
    free = [(0.0, thread, thread) for thread in range(threads)]  # when, who, and at whose share
    while count:
        time, thread, owner = free[0]
        while not shares[owner]:
            owner = (owner + 1) % threads
        share = shares[owner]
        taken = ceil(len(share) / CLAIMED_PART) if owner == thread else 1
        if owner == thread:
            time += sum(share.popleft() for _ in range(taken))
        else:
            time += share.pop() + machine.theft
        count -= taken
        heapq.heapreplace(free, (time, thread, owner))
    return max(free)[0] + machine.join * log2(threads)


def step_time(step: Step, threads: int, machine: Machine) -> float:
    shared = sum(job_time(pieces, threads, machine) for pieces in step.jobs)
    reading = sum(node.weight_bytes for node in step.nodes) / machine.bandwidth
    return step.serial + max(shared, reading) if step.jobs else step.serial
