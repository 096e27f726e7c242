"""Times calls fairly: in turns, with a pause between contenders, as medians with their spread."""

import itertools
import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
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


@dataclass(frozen=True)
class Turn:
    samples: list[float]  # seconds for one call
    batch: int  # calls in each sample


@dataclass(frozen=True)
class Elsewhere:
    """A call in another process, which runs `take_turn` there for the seconds that it is given."""

    take_turn: Callable[[float], Turn]


def clocked[T](call: Callable[[], T]) -> tuple[float, T]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def take_turn(call: Call, seconds: float) -> Turn:
    def sample(batch: int) -> float:
        start = time.perf_counter()
        for _ in range(batch):
            call()
        return (time.perf_counter() - start) / batch

    end = time.perf_counter() + seconds
    # The first call wakes threads and refills caches. Only a call so slow that this hardly
    # matters counts it.
    first = sample(1)
    if first > seconds:
        return Turn([first], 1)
    batch = math.ceil(_SAMPLE_SECONDS / max(first, 1e-7))
    samples = [sample(batch)]
    while time.perf_counter() < end:
        samples.append(sample(batch))
    return Turn(samples, batch)


class _Stopwatch:
    def __init__(self, call: Call | Elsewhere) -> None:
        self._turn = call.take_turn if isinstance(call, Elsewhere) else partial(take_turn, call)
        self._runs = 0
        self._samples: list[float] = []
        self.spent = 0.0

    def take_turn(self, seconds: float) -> None:
        spent, turn = clocked(lambda: self._turn(seconds))
        self._samples += turn.samples
        self._runs += turn.batch * len(turn.samples)
        self.spent += spent

    def has_enough(self, budget: float) -> bool:
        return self.spent >= budget and len(self._samples) >= _MIN_SAMPLES

    def timing(self) -> Timing:
        low, median, high = statistics.quantiles(self._samples, method="inclusive")
        return Timing(median, (high - low) / 2 / median, self._runs)


def time_in_turns(calls: Sequence[Call | Elsewhere], budget: float, turns: int = 4) -> list[Timing]:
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
