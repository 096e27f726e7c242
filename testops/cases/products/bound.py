"""The error that a matrix product may have."""

from collections.abc import Sequence

import numpy as np

import backend
from backend.ops.products.reference import product
from testops.data.inputs import plain
from testops.judging.rounding import SPREAD, UNIT, magnitude, partner_rounding, summed
from testops.judging.trial import Trial
from testops.spec.values import Array, Value

# SIM0 and CPU add a longer sum in parts, so it may be no less accurate than one of this length.
STRICT_TERMS = 4096
_SQUARED_IN_F32 = (1e-12, 1e12)


def _squares(w: Value) -> Array:
    values = plain(w).astype(np.float32, copy=False)
    low, high = _SQUARED_IN_F32
    fits = low < max(values.max(initial=0), -values.min(initial=0)) < high
    squares: Array = np.square(values, dtype=np.float32 if fits else np.float64)
    return squares


def product_bound(w: Value, x: Array, expected: Array, types: Sequence[str], strict: bool) -> Array:
    """For `x @ w.T`, whose factors have these types: independent errors in each term, from
    rounding an activation and from adding, and one in proportion for those that agree."""
    sizes, weights = magnitude(x), backend.dtype(types[0])
    adding = summed(min(x.shape[-1], STRICT_TERMS) if strict else x.shape[-1])
    slips, narrowing = sizes * (2 * adding), 0.0
    if not strict:
        narrowing = min(max(UNIT.get(type, UNIT["f16"]) for type in types), UNIT["bf16"])
    if weights.is_block:  # only the largest blocks share one scale of the activations
        slips += SPREAD * partner_rounding(
            sizes, types[0] if weights.block == 256 else "q8_0", strict
        )
    elif not strict:
        slips += SPREAD * partner_rounding(sizes, max(types, key=UNIT.__getitem__), strict)
    peak = np.maximum(slips.max(axis=-1, keepdims=True, initial=0), 1e-37)  # squares stay in range
    slips /= peak
    spread = np.sqrt(product(w, np.square(slips, out=slips), _squares)) * peak
    bound: Array = spread + (adding + 2 * narrowing) * np.abs(expected)
    return bound


def not_finite(trial: Trial, actual: tuple[Array, ...]) -> tuple[Array, ...] | None:
    """An activation that is not finite may give NaN or either infinity."""
    special = ~np.isfinite(trial.expected[0])
    return (special & ~np.isfinite(actual[0]),) if special.any() else None
