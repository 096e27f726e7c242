"""Ops that work element by element."""

import backend
from testops.cases.elementwise.activation import Activation, Gated
from testops.cases.elementwise.arithmetic import Binary, Scale
from testops.spec.record import Record

RECORDS: tuple[Record, ...] = (
    Binary("ADD", backend.add),
    Binary("SUB", backend.sub),
    Binary("MUL", backend.mul),
    Binary("DIV", backend.div),
    Scale(),
    Activation("SILU", backend.silu),
    Activation("GELU", backend.gelu),
    Gated("SWIGLU", backend.swiglu),
    Gated("GEGLU", backend.geglu),
)
