"""The bound of every elementwise op, from the `Error` of its row."""

import numpy as np

from backend.ops.elementwise.family import ROWS, Error
from testops.judging.carry import monotone
from testops.judging.rounding import U32, UNDERFLOW, UNIT, magnitude
from testops.judging.tolerance import Bound, exact, tolerate
from testops.judging.trial import Trial
from testops.spec.values import Array

# ggml's CPU backend looks these up in a table of f16, whatever the type.
_TABLED = ("GELU", "GEGLU", "GELU_QUICK", "GEGLU_QUICK")
# These choose by comparing, and other backends disagree on which side a NaN takes.
_COMPARING = (
    *("SGN", "STEP", "RELU", "REGLU", "LEAKY_RELU", "CLAMP"),
    *("HARDSIGMOID", "SWIGLU_OAI", "SWIGLU_CLAMP"),
)
_ARGUMENT_ROUNDINGS = 4
_LARGEST_FADED = 1024  # beyond this size, a source's product with a fading factor is 0 in any case


def _error(trial: Trial) -> Error:
    error = ROWS[trial.node.op].error
    assert error is not None
    return error


def _quick_bound(trial: Trial) -> Bound:
    units = _error(trial).units
    return units and magnitude(trial.expected[0], np.float64) * (units * U32)


def _argument_error(trial: Trial) -> Array:
    """How far the result moves if the first source is rounded on its way into the function."""
    name, x = next(iter(trial.inputs.items()))
    return monotone(trial, {name: magnitude(x, np.float64) * (_ARGUMENT_ROUNDINGS * U32)})[0]


def _bound(trial: Trial) -> Bound:
    error, size = _error(trial), magnitude(trial.expected[0], np.float64)
    relative = U32 * (error.units if trial.strict else max(error.units, error.other_units))
    if not error.units:
        return relative and size * relative
    first, *others = sources = [x.astype(np.float64) for x in trial.inputs.values()]
    for terms in filter(None, (error.terms, None if trial.strict else error.other_terms)):
        size = np.maximum(size, magnitude(np.asarray(terms(*sources, **trial.params)), np.float64))

    # A factor that underflows is then multiplied by the sources.
    lost = UNDERFLOW["f32"] * np.minimum(magnitude(first, np.float64), _LARGEST_FADED)
    type = "f16" if trial.node.op in _TABLED and trial.type == "f32" else trial.type
    if not trial.strict and type != "f32":  # others may take every step in that type
        relative, lost = relative + 3 * UNIT[type], lost + 2 * UNDERFLOW[type]
    for up in others:
        clipped = np.minimum(np.abs(up), trial.params.get("limit", np.inf))
        lost = (lost + UNDERFLOW["f32"]) * (1 + magnitude(clipped, np.float64))
    bound: Array = size * relative + lost
    if error.steep or (error.other_units and not trial.strict):
        bound += _argument_error(trial)
    return bound


def _excused(trial: Trial, actual: tuple[Array, ...]) -> tuple[Array, ...] | None:
    """Others may give NaN for an activation of an infinity, and lose a NaN that they compare."""
    row = ROWS[trial.node.op]
    if row.kind == "binary" or all(np.isfinite(x).all() for x in trial.inputs.values()):
        return None
    first, *others = sources = [x.astype(np.float64) for x in trial.inputs.values()]
    lenient = bool(row.error and row.error.units and not trial.strict)
    excused = np.isinf(first) & np.isnan(actual[0]) & lenient
    for up in others:  # on any backend, a gate that underflows to 0 may meet an infinity
        (gate,) = trial.reference(up=np.ones_like(up))
        closed = np.abs(gate) < UNDERFLOW["f32"] * _LARGEST_FADED
        excused |= closed & np.isinf(up) & (np.isnan(actual[0]) | (actual[0] == 0))
    for x in sources if row.op.name in _COMPARING and not trial.strict else ():
        excused |= np.isnan(x)
    return (excused,)


for _op, _row in ROWS.items():
    if _row.error is None:
        tolerate(_op, exact, excused=_excused, carry=monotone)
    else:
        tolerate(_op, _bound, quick=_quick_bound, excused=_excused, carry=monotone)
