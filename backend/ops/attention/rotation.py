"""Which elements ROPE pairs, and how fast each pair turns, from a node's parameters."""

import math
from collections.abc import Mapping
from enum import IntEnum
from typing import Any

import numpy as np

from backend.ops.values import float64
from backend.quantized import Array


class Mode(IntEnum):
    """ggml's numbers. The modes from MULTI on have sections."""

    NORMAL = 0
    NEOX = 2
    MULTI = 8
    VISION = 24
    INTERLEAVED = 40


def pair_count(params: Mapping[str, Any]) -> int:
    return int(params["n_dims"] // (1 if params["mode"] == Mode.VISION else 2))


def pair_slices(params: Mapping[str, Any]) -> tuple[slice, slice]:
    """Where the first and the second elements of the pairs lie in a head."""
    start, pairs = params["offset"], pair_count(params)
    end = start + 2 * pairs
    if params["neox"]:
        return slice(start, start + pairs), slice(start + pairs, end)
    return slice(start, end, 2), slice(start + 1, end, 2)


def pair_axes(params: Mapping[str, Any]) -> tuple[Array, Array]:
    """For each pair: the row of the positions that it follows, and the number of its frequency."""
    pair = np.arange(pair_count(params))
    if params["sections"] is None:
        return np.zeros_like(pair), pair
    sections = np.array(params["sections"])
    place = pair % sections.sum()
    if params["mode"] == Mode.INTERLEAVED:
        return np.where(place < 3 * sections[place % 3], place % 3, 3), pair
    ends = sections.cumsum()
    axes = np.searchsorted(ends, place, side="right")
    return axes, place - (ends - sections)[axes] if params["mode"] == Mode.VISION else pair


def _yarn_ramp(params: Mapping[str, Any]) -> Array:
    """1 for pairs that turn over beta_fast times in the original context; 0 under beta_slow."""
    n_dims = params["n_dims"]
    turns = np.array([params["beta_fast"], params["beta_slow"]])
    with np.errstate(divide="ignore"):  # upstream's cases have a context of 0
        wavelengths = np.log(params["n_ctx_orig"] / (2 * np.pi * turns))
    fast, slow = n_dims * wavelengths / (2 * np.log(params["freq_base"]))
    if not params["exact_ramp"]:
        fast, slow = np.floor(fast), np.ceil(slow)
    low, high = np.fmax(0, fast), np.fmin(n_dims - 1, slow)
    along = (np.arange(pair_count(params)) - low) / np.fmax(0.001, high - low)
    ramp: Array = 1 - np.clip(along, 0, 1)
    return ramp


def rotation(params: Mapping[str, Any], freq_factors: Array | None) -> tuple[Array, float]:
    """Each pair's angle per position, and the factor on its length."""
    frequencies = params["freq_base"] ** (-2 * pair_axes(params)[1] / params["n_dims"])
    if freq_factors is not None:
        frequencies /= float64(freq_factors[: len(frequencies)])
    stretch, gain = params["freq_scale"], params["attn_factor"]
    if params["ext_factor"]:
        gain *= 1 - 0.1 * math.log(stretch)
        stretch = stretch + (1 - stretch) * params["ext_factor"] * _yarn_ramp(params)
    return frequencies * stretch, gain


def pair_positions(params: Mapping[str, Any], positions: Any) -> Any:
    """`(T, 1, pairs)`: the position by which each pair turns."""
    rows = positions if positions.ndim == 2 else positions[None]
    return rows[pair_axes(params)[0]].T[:, None]
