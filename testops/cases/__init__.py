"""The record of every op, by name, in the order of a run."""

from testops.cases import (
    attention,
    elementwise,
    fused,
    indexing,
    movement,
    products,
    recurrent,
    reduction,
    training,
    window,
)
from testops.spec.record import RECORDS, register

__all__ = ["RECORDS"]

register(
    *reduction.RECORDS,
    *attention.RECORDS,
    *products.RECORDS,
    *indexing.RECORDS,
    *elementwise.RECORDS,
    *movement.RECORDS,
    *window.RECORDS,
    *recurrent.RECORDS,
    *training.RECORDS,
    *fused.RECORDS,
)
