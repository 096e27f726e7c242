"""The arena: an offset for each intermediate buffer, reusing the space of dead ones."""

from bisect import bisect_left, insort
from collections.abc import Mapping

from backend.allocation import ALIGNMENT
from backend.buffer import Buffer


class _Arena:
    """Best fit among the gaps, which merge with their neighbours."""

    def __init__(self) -> None:
        self.size = 0
        self._gaps: list[tuple[int, int]] = []  # (size, start), sorted
        self._end_of: dict[int, int] = {}
        self._start_of: dict[int, int] = {}

    def _close(self, start: int) -> int:
        end = self._end_of.pop(start)
        del self._start_of[end]
        del self._gaps[bisect_left(self._gaps, (end - start, start))]
        return end

    def take(self, size: int) -> int:
        best = bisect_left(self._gaps, (size, 0))
        if best < len(self._gaps):
            start = self._gaps[best][1]
            self.release(start + size, self._close(start))
            return start
        start = self._start_of.get(self.size, self.size)
        if start < self.size:
            self._close(start)
        self.size = start + size
        return start

    def release(self, start: int, end: int) -> None:
        if start == end:
            return
        if start in self._start_of:
            start = self._start_of[start]
            self._close(start)
        if end in self._end_of:
            end = self._close(end)
        self._end_of[start], self._start_of[end] = end, start
        insort(self._gaps, (end - start, start))


def plan_arena(lives: Mapping[Buffer, tuple[int, int]]) -> tuple[dict[Buffer, int], int]:
    """Each buffer's offset, and the arena's size."""
    arena = _Arena()
    offsets: dict[Buffer, int] = {}
    events = [(first, False, buffer) for buffer, (first, _) in lives.items()]
    events += [(last, True, buffer) for buffer, (_, last) in lives.items()]
    for _, dies, buffer in sorted(events, key=lambda event: event[:2]):
        size = -(-buffer.size // ALIGNMENT) * ALIGNMENT
        if dies:
            arena.release(offsets[buffer], offsets[buffer] + size)
        else:
            offsets[buffer] = arena.take(size) if size else 0
    return offsets, arena.size
