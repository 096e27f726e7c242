"""A lock that a forked child finds free."""

import os
import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

_locks: weakref.WeakSet[Lock] = weakref.WeakSet()


class Lock:
    """The thread that held it at a fork does not exist in the child, and could never release it."""

    def __init__(self, kind: Callable[[], AbstractContextManager[Any]] = threading.Lock) -> None:
        self._kind = kind
        self._renew()
        _locks.add(self)

    def _renew(self) -> None:
        self._lock = self._kind()

    def __call__(self) -> AbstractContextManager[Any]:
        """Use it as `with lock():`."""
        return self._lock


def _renew_all() -> None:
    for lock in _locks:
        lock._renew()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_all)
