"""Remembers the writes that a graph makes, so that none depends on its result being used.

A journal belongs to a piece of memory, and the leaves over that memory share it. Only tensors keep
it alive, so it goes when the graph does.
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

    __slots__ = ("adopters", "inherited", "listers", "lost", "writes")

    def __init__(self) -> None:
        self.writes: dict[Tensor, None] = {}
        # Writes that an earlier plan made without using their results. They hold for later
        # readers too, until a new write starts another graph.
        self.inherited: list[Tensor] = []
        self.lost = False  # an earlier write was collected before anything could hold on to it
        # For a write, the outputs (as serials) of a plan that returns it, and of one that does not.
        self.listers: dict[Tensor, set[int]] = {}
        self.adopters: dict[Tensor, set[int]] = {}


class Journal:
    __slots__ = ("__weakref__", "key", "page")

    def __init__(self, key: int | None = None) -> None:
        self.key, self.page = key, Page()

    def turn(self, page: Page) -> None:
        """A plan has taken this memory's writes. Leaves that are made from now on start afresh."""
        self.page = page
        if self.key is not None and _open.get(self.key) is self:
            del _open[self.key]
            _awaited.pop(self.key, None)


_open: "weakref.WeakValueDictionary[int, Journal]" = weakref.WeakValueDictionary()
# The arrays that have a write which no plan has taken and no input keeps alive.
_awaited: "weakref.WeakValueDictionary[int, Array]" = weakref.WeakValueDictionary()
# The arrays that some graph writes to.
_written: "weakref.WeakValueDictionary[int, Array]" = weakref.WeakValueDictionary()


def _owner(array: Array) -> Any:
    owner: Any = array
    while True:
        base = owner.obj if isinstance(owner, memoryview) else getattr(owner, "base", None)
        if base is None:
            return owner
        owner = base


def journal_of(array: Array) -> Journal:
    """The open journal of the allocation that `array` lies in."""
    owner = _owner(array)
    if isinstance(owner, np.ndarray):
        key = arrays.address(owner)
    else:
        key = owner.untyped_storage().data_ptr() if arrays.is_torch(owner) else id(owner)
    journal = _open.get(key)
    if journal is None:
        journal = _open[key] = Journal(key)
        journal.page.lost = key in _awaited
    return journal


def note_write(journal: Journal, array: Array, kept_by_input: bool) -> None:
    """Remembers a write in a way that outlasts the journal, but not the array."""
    assert journal.key is not None
    while isinstance(array.base, np.ndarray):
        array = array.base
    _written[journal.key] = array
    if not kept_by_input and _open.get(journal.key) is journal:
        _awaited[journal.key] = array


def is_written(journal: Journal | None) -> bool:
    """Whether any graph so far writes to the allocation."""
    return journal is not None and journal.key is not None and journal.key in _written
