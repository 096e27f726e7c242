"""The names with which a file outside the package adds an op, its cases and its ggml call.

`python -m testops --load FILE.py` runs such a file first. examples/new_op.py is a whole one."""

from backend.devices.ggml.builder import (
    Built,
    Call,
    Operand as GgmlOperand,
    builds,
    dense,
    whole_rows,
)
from backend.devices.ggml.context import require as ggml_requires
from backend.devices.ggml.library import declare
from backend.eager import call
from backend.ops import checks
from backend.ops.spec import Op
from testops.cases import RECORDS
from testops.cases.rowwise import Rowwise
from testops.data.inputs import draw
from testops.judging.carry import monotone
from testops.judging.rounding import FUNCTION, U32, magnitude, summed
from testops.judging.tolerance import exact, tolerate
from testops.judging.trial import Trial
from testops.spec.layout import Operand, tensor
from testops.spec.params import Choice, Flag, Float, Int, Ints, Type
from testops.spec.record import Case, Record, register, require

__all__ = [
    "FUNCTION",
    "RECORDS",
    "U32",
    "Built",
    "Call",
    "Case",
    "Choice",
    "Flag",
    "Float",
    "GgmlOperand",
    "Int",
    "Ints",
    "Op",
    "Operand",
    "Record",
    "Rowwise",
    "Trial",
    "Type",
    "builds",
    "call",
    "checks",
    "declare",
    "dense",
    "draw",
    "exact",
    "ggml_requires",
    "magnitude",
    "monotone",
    "register",
    "require",
    "summed",
    "tensor",
    "tolerate",
    "whole_rows",
]
