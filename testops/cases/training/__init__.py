"""Backward passes, losses and optimiser steps."""

from testops.spec.record import Record

RECORDS: tuple[Record, ...] = ()
