"""Graphs of several nodes: upstream's fused cases, parts of real layers, and random ones."""

from testops.cases.fused import (
    elementwise,
    layers,
    memory,
    norms,
    products,
    recurrent,
    routing,
    steps,
)

RECORDS = (
    *norms.RECORDS,
    *elementwise.RECORDS,
    *products.RECORDS,
    *routing.RECORDS,
    *recurrent.RECORDS,
    *layers.RECORDS,
    *memory.RECORDS,
    *steps.RECORDS,
)
