"""Ops that work element by element. A row has cases without being named here."""

import math

import backend
from backend.ops.elementwise.family import ROWS, Row
from testops.cases.elementwise import bounds  # noqa: F401 (it sets the tolerances)
from testops.cases.elementwise.activation import Gated, Style, Unary
from testops.cases.elementwise.add_id import AddId
from testops.cases.elementwise.arithmetic import AddOne, Binary
from testops.spec.params import Float
from testops.spec.record import Record

_OWN_OP = Style((-1, 1), extents="ne", prints_v=False)
_LIMIT = Float("limit", 7.0, low=0)
_STYLES = {
    **dict.fromkeys(("EXP", "EXPM1"), Style(f16_span=(-10, 10))),
    # Upstream has two kinds of case for these.
    **dict.fromkeys(("FLOOR", "CEIL", "ROUND", "TRUNC"), Style(aliases={"ne": ("ne_a",)})),
    **dict.fromkeys(("SIN", "COS"), _OWN_OP._replace(span=(-6.5, 6.5))),
    "SQR": _OWN_OP,
    "SQRT": _OWN_OP._replace(span=(50, 100)),
    "LOG": _OWN_OP._replace(span=(0.9, 1.1)),
    "SCALE": _OWN_OP._replace(
        params=(Float("scale", 2.0), Float("bias", 0.0)),
        settings=({"scale": 0.3, "bias": 1.5}, {"scale": -7.1}, {"scale": 0, "bias": 1}),
        prints_inplace=True,
    ),
    "CLAMP": _OWN_OP._replace(
        params=(Float("min", -0.5, low=-math.inf), Float("max", 0.5, high=math.inf)),
        settings=({"min": 0.1, "max": math.inf}, {"min": -math.inf, "max": -0.3}),
    ),
    "LEAKY_RELU": _OWN_OP._replace(
        extents="ne_a",
        params=(Float("negative_slope", 0.1),),
        settings=({"negative_slope": 0}, {"negative_slope": 3}),  # max(x, slope * x) is wrong at 3
    ),
    "XIELU": _OWN_OP._replace(
        params=(
            Float("alpha_n", 4.0, later=True),
            Float("alpha_p", 20.0, later=True),
            Float("beta", 0.5, later=True),
            Float("eps", 1e-7, later=True),
        ),
        settings=({"alpha_n": -1, "alpha_p": 0.2, "beta": 0.3, "eps": -0.25},),
    ),
    "SWIGLU_OAI": Style(
        params=(Float("alpha", 1.702, low=0), _LIMIT), settings=({"alpha": 0.5, "limit": 2},)
    ),
    "SWIGLU_CLAMP": Style(params=(_LIMIT,), settings=({"limit": 100},)),
}


def _record(op: str, row: Row) -> Record:
    if row.kind == "binary":
        return AddOne() if op == "ADD1" else Binary(op, getattr(backend, row.name))
    return (Unary if row.kind == "unary" else Gated)(row, _STYLES.get(op, Style()))


RECORDS: tuple[Record, ...] = (*(_record(op, row) for op, row in ROWS.items()), AddId())
