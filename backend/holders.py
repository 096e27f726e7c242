"""Tells whether anything but some leaves can still reach their memory, by counting references.

The garbage collector cannot, since it looks into neither arrays nor PyTorch's tensors.
"""

import gc
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import numpy as np

from backend import arrays
from backend.buffer import Buffer
from backend.journal import Journal


def _bases(holder: Any) -> list[Any]:
    """What an array or a view refers to on the way to its memory, once for each reference."""
    if isinstance(holder, memoryview) or type(holder).__name__ == "managedbuffer":
        return gc.get_referents(holder)
    if isinstance(holder, (np.ndarray, arrays.Window)):
        return [x for x in (holder.base, getattr(holder, "_mmap", None)) if x is not None]
    return []


def _holders(buffers: Iterable[Buffer]) -> tuple[dict[int, Any], Counter[int]]:
    """By id: each object between the leaves and their memory, and the references among them."""
    found: dict[int, Any] = {}
    references: Counter[int] = Counter()
    pending = [buffer.array for buffer in buffers]
    while pending:
        holder = pending.pop()
        references[id(holder)] += 1
        if id(holder) not in found:
            found[id(holder)] = holder
            pending += _bases(holder)
    return found, references


def _storage_counts(tensor: Any) -> tuple[int, int]:
    """The references to a tensor's storage in C++, and in Python."""
    storage = tensor.untyped_storage()
    return sys.modules["torch"]._C._storage_Use_Count(storage._cdata), sys.getrefcount(storage)


@cache
def _counts_of_lone_tensor() -> tuple[int, int]:
    return _storage_counts(sys.modules["torch"].empty(1, device="cpu"))


def _is_storage_shared(tensors: list[Any]) -> bool:
    """Whether any but these, which have one storage, can reach it."""
    can_count = hasattr(sys.modules["torch"]._C, "_storage_Use_Count")
    if not can_count or not all(map(arrays.is_allocated_by_torch, tensors)):
        return True
    in_cpp, in_python = _counts_of_lone_tensor()
    return _storage_counts(tensors[0]) != (in_cpp + len(tensors) - 1, in_python)


def _is_shared(buffers: list[Buffer]) -> bool:
    holders, references = _holders(buffers)
    holders[0] = object()  # whose count shows what the counting itself adds
    counts = {key: sys.getrefcount(holder) for key, holder in holders.items()}
    if any(count - counts[0] != references[key] for key, count in counts.items()):
        return True
    if any(
        isinstance(x, np.ndarray) and x.base is None and not x.flags.owndata
        for x in holders.values()
    ):
        return True  # memory that C lent, and may lend again
    tensors = [x for x in holders.values() if arrays.is_torch(x)]
    lenders = [buffer.lender for buffer in buffers if buffer.lender is not None]
    return bool(tensors) and _is_storage_shared(tensors + lenders)


def private(buffers: Iterable[Buffer]) -> Iterator[Buffer]:
    """Those of these constants and states over whose memory no further leaf can be made."""
    by_memory: defaultdict[Journal | None, list[Buffer]] = defaultdict(list)
    for buffer in buffers:
        by_memory[buffer.journal].append(buffer)
    for group in by_memory.values():
        if not _is_shared(group):
            yield from group
