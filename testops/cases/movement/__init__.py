"""Ops that move or convert values, and compute nothing."""

from testops.cases.movement.cont import Cont, Dup
from testops.cases.movement.copy import Copy, SetRows
from testops.cases.movement.join import Arange, Concat, Fill, Repeat
from testops.cases.movement.padding import Pad, PadReflect, Roll
from testops.cases.movement.regions import Acc, Diag, Set, Tri, WinPart, WinUnpart
from testops.spec.record import Record

RECORDS: tuple[Record, ...] = (
    Copy(),
    Cont(),
    Dup(),
    SetRows(),
    Concat(),
    Repeat(),
    Fill(),
    Arange(),
    Pad(),
    PadReflect(),
    Roll(),
    Set(),
    Acc(),
    Tri(),
    Diag(),
    WinPart(),
    WinUnpart(),
)
