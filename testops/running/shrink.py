"""Reducing a failing case to one that fails and has no simpler neighbour that does."""

import time
from collections.abc import Callable

from testops.spec.record import Case

MAX_SECONDS = 120  # each try of a case that hangs costs a whole timeout


def shrink(case: Case, fails: Callable[[Case], bool]) -> Case:
    deadline = time.monotonic() + MAX_SECONDS
    while True:
        for candidate in case.record.smaller(case):
            if time.monotonic() > deadline:
                return case
            if fails(candidate):
                case = candidate
                break
        else:
            return case
