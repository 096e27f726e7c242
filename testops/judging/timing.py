"""Times calls fairly: in turns, with a pause between contenders, as medians with their spread."""

import itertools
import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

Call = Callable[[], object]

PAUSE_SECONDS = 0.03  # for the last contender's threads to stop spinning
_SAMPLE_SECONDS = 2e-4  # quicker calls are timed in batches
_MIN_SAMPLES = 3
_MAX_COPIES = 4096


@dataclass(frozen=True)
class Timing:
    seconds: float  # the median for one call
    spread: float  # half the interquartile range, as a share of the median
    runs: int


class _Stopwatch:
    def __init__(self, call: Call) -> None:
        self._call = call
        self._batch = 1
        self._runs = 0
        self._samples: list[float] = []
        self.spent = 0.0

    def _sample(self) -> float:
        call = self._call
        start = time.perf_counter()
        for _ in range(self._batch):
            call()
        return (time.perf_counter() - start) / self._batch

    def take_turn(self, seconds: float) -> None:
        start = time.perf_counter()
        # The first call wakes threads and refills caches. Only a call so slow that this hardly
        # matters counts it.
        latest = self._sample()
        if latest > seconds:
            self._record(latest)
        else:
            self._batch = math.ceil(_SAMPLE_SECONDS / max(latest, 1e-7))
            self._record(self._sample())
            while time.perf_counter() - start < seconds:
                self._record(self._sample())
        self.spent += time.perf_counter() - start

    def _record(self, seconds: float) -> None:
        self._samples.append(seconds)
        self._runs += self._batch

    def has_enough(self, budget: float) -> bool:
        return self.spent >= budget and len(self._samples) >= _MIN_SAMPLES

    def timing(self) -> Timing:
        low, median, high = statistics.quantiles(self._samples, method="inclusive")
        return Timing(median, (high - low) / 2 / median, self._runs)


def time_in_turns(calls: Sequence[Call], budget: float, turns: int = 4) -> list[Timing]:
    """Times each call for about `budget` seconds, and at least three times.

    Each has already run once, to have its answer checked.
    """
    watches = [_Stopwatch(call) for call in calls]
    while waiting := [watch for watch in watches if not watch.has_enough(budget)]:
        for watch in waiting:
            if len(watches) > 1:
                time.sleep(PAUSE_SECONDS)
            watch.take_turn(budget / turns)
    return [watch.timing() for watch in watches]


def cache_bytes() -> int:
    """The size of this machine's largest cache, where Linux states it; else a generous guess."""
    sizes = Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size")
    return max((int(size.read_text().strip("K\n")) << 10 for size in sizes), default=64 << 20)


def copies_to_evict(nbytes: int) -> int:
    """How many copies of some data to rotate, so that each leaves the cache between uses."""
    return min(math.ceil(8 * cache_bytes() / max(nbytes, 1)), _MAX_COPIES)


def rotation(calls: Sequence[Call]) -> Call:
    """One call that makes each of these in turn. It warms them all up first."""
    for call in calls:
        call()
    turns = itertools.cycle(calls)
    return calls[0] if len(calls) == 1 else lambda: next(turns)()
