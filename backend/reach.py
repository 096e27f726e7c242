"""Walks back through a graph, from some tensors to what they are made from."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter

from backend.buffer import Buffer
from backend.tensor import Tensor

by_serial = attrgetter("serial")


def touched(node: Tensor) -> Iterator[Buffer]:
    return (x.buffer for x in (*node.sources, *node.targets) if x is not None)


def lasting_targets(node: Tensor) -> list[Buffer]:
    return [target.buffer for target in node.targets if target.buffer.array is not None]


def ancestry(starts: Iterable[Tensor], wanted: Callable[[Tensor], bool]) -> list[Tensor]:
    """`starts` and what they are made from, as far back as is `wanted`, oldest first."""
    found, pending = set(), list(starts)
    while pending:
        tensor = pending.pop()
        if tensor not in found and wanted(tensor):
            found.add(tensor)
            pending += (x for x in tensor.sources + tensor.targets if x is not None)
    return sorted(found, key=by_serial)


class Reach:
    """Some tensors, what they are made from, and the writes to intermediates that they see."""

    def __init__(self, outputs: Sequence[Tensor]) -> None:
        self.tensors: set[Tensor] = set()
        self._seen_writes: dict[Buffer, int] = {}
        self.take(*self.beyond([*outputs, *(w for y in outputs for w in y.buffer.writes)]))

    def beyond(self, starts: Iterable[Tensor]) -> tuple[set[Tensor], dict[Buffer, int]]:
        """What `starts` would add."""
        added: set[Tensor] = set()
        counts: dict[Buffer, int] = {}
        pending = list(starts)
        while pending:
            tensor = pending.pop()
            if tensor in self.tensors or tensor in added:
                continue
            added.add(tensor)
            pending += (x for x in tensor.sources + tensor.targets if x is not None)
            for buffer in touched(tensor):
                if writes := buffer.writes:
                    count = counts.get(buffer, self._seen_writes.get(buffer, 0))
                    while count < len(writes) and writes[count].serial < tensor.serial:
                        pending.append(writes[count])
                        count += 1
                    counts[buffer] = count
        return added, counts

    def take(self, added: set[Tensor], counts: dict[Buffer, int]) -> None:
        self.tensors |= added
        self._seen_writes |= counts
