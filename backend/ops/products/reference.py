"""The matrix product in NumPy, in little more memory than its operands are stored in."""

import math
from collections.abc import Callable

import numpy as np

from backend.ops.values import chunks, float64, with_rank
from backend.quantized import Array, Data


def product(w: Data, x: Array, read: Callable[[Data], Array] = float64) -> Array:
    """`x @ read(w).mT` for any ranks, where the outer axes of `w` repeat by division.

    `read` is given a few rows of `w` at a time."""
    shape = (*x.shape[:-1], w.shape[-2])
    if 0 in shape:
        return np.zeros(shape)
    x = with_rank(x, 2)
    w = with_rank(w, x.ndim)
    # Each outer axis becomes two: which matrix of w, and which of the x that share it.
    pairs = zip(w.shape[:-2], x.shape, strict=False)
    x = x.reshape(*(size for own, whole in pairs for size in (own, whole // own)), *x.shape[-2:])
    w = w[(slice(None), None) * (w.ndim - 2) + (...,)]
    result = np.empty((*x.shape[:-1], w.shape[-2]))
    for rows in chunks(w.shape[-2], math.prod(w.shape[:-2]) * w.shape[-1]):
        result[..., rows] = x @ read(w[..., rows, :]).mT
    return result.reshape(shape)
