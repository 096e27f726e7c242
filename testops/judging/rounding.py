"""The pieces from which each op builds its bound on an element's error (see docs/checks.md)."""

import math
from collections.abc import Mapping

import numpy as np

import backend
from testops.spec.values import Array

# Half the gap between 1 and the next number, and half the gap between subnormals.
UNIT: Mapping[str, float] = {
    "f64": 2.0**-53,
    "f32": 2.0**-24,
    "f16": 2.0**-11,
    "bf16": 2.0**-8,
    "f8_e4m3": 2.0**-4,
}
UNDERFLOW: Mapping[str, float] = {
    "f64": 2.0**-1022,
    "f32": 2.0**-126,  # subnormals may be flushed to zero
    "f16": 2.0**-25,
    "bf16": 2.0**-126,
    "f8_e4m3": 2.0**-10,
}
U32 = UNIT["f32"]
# Independent errors, each at most e[i], sum to more than SPREAD * sqrt(sum(e ** 2)) with
# probability under 2 * exp(-SPREAD ** 2 / 2) = 3e-14 (Hoeffding's inequality).
SPREAD = 8.0
# A vector exp, tanh, sine or reciprocal square root is good to a few units in the last place.
FUNCTION = 16 * U32


def summed(terms: int, type: str = "f32") -> float:
    """The error of a sum in `type`, in any order, relative to its largest partial sum."""
    return min(terms, SPREAD * math.sqrt(terms)) * UNIT[type]


def magnitude(values: Array, dtype: type[np.floating] = np.float32) -> Array:
    """Absolute values, with 0 for NaN and infinities, which have rules of their own."""
    result: Array = np.abs(values.astype(dtype, copy=False))
    if not np.isfinite(result.max(initial=0)):
        result[~np.isfinite(result)] = 0
    return result


def rounded_to(values: Array, type: str) -> Array:
    """A block type's values count as f32, since its error is in the bound."""
    dtype = backend.dtype(type)
    return values.astype(np.float32 if dtype.is_block else dtype.numpy, copy=False)


def with_rounding(bound: Array | float, expected: Array, type: str) -> Array:
    """A bound, widened by the last rounding to `type`. An infinity must be met exactly."""
    if type not in UNIT:
        return np.asarray(bound)
    unit = UNIT[type]
    allowed: Array = np.asarray(np.abs(expected, dtype=np.float64))
    allowed *= unit + U32  # by way of f32
    allowed += bound * (1 + unit) + UNDERFLOW[type]
    allowed[np.isinf(expected)] = 0
    return allowed


def block_peaks(sizes: Array, block: int) -> Array:
    """For each element, the largest in its block of the last axis."""
    blocks = sizes.reshape(*sizes.shape[:-1], sizes.shape[-1] // block, block)
    peaks: Array = np.repeat(blocks.max(axis=-1), block, axis=-1)
    return peaks


def partner_rounding(sizes: Array, partner: str, strict: bool) -> Array:
    """How far values of these sizes may be rounded in order to multiply them with `partner`.

    That is to the partner's precision, or for a block type to 8 bits per block. The range stays
    f32's: only other backends may lose what is too small for an f16."""
    dtype = backend.dtype(partner)
    rounding: Array
    if dtype.is_block:
        rounding = block_peaks(sizes, dtype.block) / 254
        if not strict:
            rounding += np.minimum(sizes, 127 * UNDERFLOW["f16"])
    else:
        rounding = sizes * UNIT[partner] + (0 if strict else UNDERFLOW[partner])
    return rounding


def grouped_product(x: Array, w: Array) -> Array:
    """`x @ w` for rank 4, where each batch and head of `w` serves a run of those of `x`."""
    (batches, heads, rows, depth), (w_batches, w_heads, _, columns) = x.shape, w.shape
    groups = (w_batches, batches // max(w_batches, 1), w_heads, heads // max(w_heads, 1) * rows)
    product: Array = x.reshape(*groups, depth) @ w[:, None]
    return product.reshape(batches, heads, rows, columns)
