"""Remembers the writes that a graph makes, so that none depends on its result being used.

A journal belongs to a piece of memory, and the leaves over that memory share it. Only tensors keep
it alive, so it goes when the last graph on that memory does.
"""

import weakref
from typing import TYPE_CHECKING, Any

import numpy as np

from backend import arrays
from backend.quantized import Array

if TYPE_CHECKING:
    from backend.tensor import Tensor


class Page:
    """The writes to or from some memory that were made between two `compile`s.

    A node holds the pages that were open when it was made, so later graphs do not change it.
    """

    __slots__ = ("adopters", "inherited", "listers", "writes")

    def __init__(self) -> None:
        self.writes: dict[Tensor, None] = {}
        # Writes that an earlier plan made without using their results, and the serial at which it
        # took them. They hold for later readers of older leaves, until a new write starts a graph.
        self.inherited: dict[Tensor, int] = {}
        # For a write, the outputs (as serials) of a plan that returns it, and of one that does not.
        self.listers: dict[Tensor, set[int]] = {}
        self.adopters: dict[Tensor, set[int]] = {}


class Journal:
    __slots__ = ("__weakref__", "is_written", "page")

    def __init__(self) -> None:
        self.page = Page()
        self.is_written = False  # by any graph so far


_journals: weakref.WeakValueDictionary[int, Journal] = weakref.WeakValueDictionary()


def _owner(array: Array) -> Any:
    owner: Any = array
    while True:
        base = owner.obj if isinstance(owner, memoryview) else getattr(owner, "base", None)
        if base is None:
            return owner
        owner = base


def journal_of(array: Array) -> Journal:
    """The journal of the allocation that `array` lies in."""
    owner = _owner(array)
    if isinstance(owner, np.ndarray):
        key = arrays.address(owner)
    else:
        key = owner.untyped_storage().data_ptr() if arrays.is_torch(owner) else id(owner)
    return _journals.setdefault(key, Journal())
