"""Ops over sliding windows: convolutions, pooling and resizing."""

from testops.spec.record import Record

RECORDS: tuple[Record, ...] = ()
