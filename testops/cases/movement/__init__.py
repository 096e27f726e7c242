"""Ops that move or convert values, and compute nothing."""

from testops.cases.movement.cont import Cont, Dup
from testops.cases.movement.copy import Copy, SetRows
from testops.spec.record import Record

RECORDS: tuple[Record, ...] = (
    Copy(),
    Cont(),
    Dup(),
    SetRows(),
)
