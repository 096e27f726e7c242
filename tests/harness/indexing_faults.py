"""Faults of ARGMAX, GET_ROWS, GATHER and SCATTER_MAX."""

import numpy as np
from faulty import fault


@fault("ARGMAX", "f32.*negative")
def argmax_starts_from_zero(c):
    return np.where(c.x.max(axis=-1) > 0, c.right(), 0)


@fault("ARGMAX", "f32.*masked")
def argmax_of_minus_infinity_is_out_of_range(c):
    return np.where(c.x.max(axis=-1) == -np.inf, -1, c.right())


@fault("ARGMAX", "f32.*pattern=nan")
def argmax_of_nan_is_out_of_range(c):
    return np.where(np.isnan(c.x).any(axis=-1), c.x.shape[-1], c.right())


@fault("ARGMAX", "65537")
def argmax_counts_in_16_bits(c):
    return c.right() % 65536


@fault("GET_ROWS", "vs0=1")
def view_offset_is_ignored(c):
    if not c.x.flags.c_contiguous:
        return c.right(x=np.roll(c.x, 1, axis=-2))


@fault("GET_ROWS", "r=65536")
def rows_past_65535_are_not_copied(c):
    y = c.right()
    y[..., 65535:, :] = 0
    return y


@fault("GATHER", "type=i64")
def gather_goes_by_way_of_f64(c):
    return c.right(x=np.float64(c.x))


@fault("SCATTER_MAX", "negative")
def scatter_max_starts_from_zero(c):
    values, argmax = c.right()
    return np.maximum(values, 0), argmax
