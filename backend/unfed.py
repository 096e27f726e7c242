"""Writes to state that no input feeds, from when they are made until a plan takes them.

An input keeps the writes that come from it, and a plan without that input has no use for them.
These have no such keeper: a program may drop every tensor, and read the array in a later graph.
"""

import gc
import weakref
from collections.abc import Iterable
from typing import Any

from backend import holders
from backend.buffer import Buffer
from backend.reach import Reach, by_serial, lasting_targets, touched
from backend.tensor import Tensor

# Those that read intermediates. The journals of its own leaves lead to any other.
_waiting: weakref.WeakSet[Tensor] = weakref.WeakSet()
_kept: set[Tensor] = set()  # those whose arrays the program may still have


def keep(write: Tensor) -> None:
    if _let_go not in gc.callbacks:
        gc.callbacks.append(_let_go)
    if any(buffer.kind == "temporary" for buffer in touched(write)):
        _waiting.add(write)
    _kept.add(write)


def release(writes: set[Tensor]) -> None:
    _waiting.difference_update(writes)
    _kept.difference_update(writes)


def made_from(buffers: Iterable[Buffer]) -> set[Tensor]:
    """The waiting writes that come from any of these buffers, through however many nodes."""
    waiting, reached, found = list(_waiting), set(buffers), set()
    for node in sorted(Reach(waiting).tensors, key=by_serial):
        if node.is_computed and not reached.isdisjoint(touched(node)):
            found.add(node)
            reached.update(y.buffer for y in node.outputs if y.buffer.array is None)
    return found.intersection(waiting)


def _let_go(phase: str, collection: dict[str, Any]) -> None:
    """Lets the collector have the writes to arrays that only their own graphs refer to.

    No later leaf can lie in such an array, so only the memory held depends on when this runs.
    """
    if phase != "start" or collection["generation"] < 2 or not (kept := list(_kept)):
        return
    buffers = {tensor.buffer for tensor in Reach(kept).tensors}
    private = set(holders.private(buffer for buffer in buffers if buffer.array is not None))
    _kept.difference_update(w for w in kept if private.issuperset(lasting_targets(w)))
