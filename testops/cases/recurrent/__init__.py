"""Ops that carry a state from token to token."""

from testops.spec.record import Record

RECORDS: tuple[Record, ...] = ()
