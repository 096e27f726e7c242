"""The contents of a case's inputs: patterns of values, and random choices for fuzzing."""

import hashlib
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import backend
from testops.data import blocks
from testops.spec.layout import Operand
from testops.spec.values import Array, Value

LARGE, TINY, OUTLIER, OUTLIER_SHARE = 100.0, 1e-3, 1000.0, 1 / 64
# One below, at and one above the widths of vectors, register tiles and cache blocks.
TILE_EDGES = [1, 2, 3, 5, 6] + [n + d for n in (8, 16, 32, 48, 64, 128, 256) for d in (-1, 0, 1)]

_POOL, _RUN = 2**18, 1021


def generator(seed: int, text: str) -> np.random.Generator:
    """The random numbers of one case: they depend on the seed and its string alone."""
    digest = hashlib.sha256(f"{seed} {text}".encode()).digest()
    return np.random.default_rng(int.from_bytes(digest, "little"))


def draw(
    rng: np.random.Generator,
    operand: Operand,
    pattern: str = "uniform",
    value: float = 1.0,
    size: float = 1.0,
) -> Value:
    """Values of the operand's type and shape. The uniform pattern spans [-size, size]."""
    type, shape = operand.type, operand.shape
    dtype = backend.dtype(type)
    size *= {"large": LARGE, "tiny": TINY, "scaled": abs(value)}.get(pattern, 1)
    if dtype.is_block:
        if pattern == "constant":
            return blocks.constant_blocks(type, shape, value)
        if pattern == "extreme":
            return blocks.extreme_blocks(type, shape)
        if pattern == "outliers":
            return blocks.mixed_blocks(rng, type, shape, LARGE, OUTLIER_SHARE)
        return blocks.random_blocks(rng, type, shape, size)
    if pattern == "constant":
        return cast(np.full(shape, value), type)
    if pattern == "ties":
        return cast(rng.integers(-2, 3, shape, np.int8) * np.float32(size), type)
    if pattern == "extreme":  # each row at one end of the range
        ends = (-size, size) if is_float(type) else _integer_range(type)
        rows = np.arange(math.prod(shape[:-1])).reshape(*shape[:-1], 1)
        return cast(np.broadcast_to(np.take(ends, rows % 2), shape), type)
    if not is_float(type):
        return rng.integers(*_integer_range(type), shape, dtype.numpy, endpoint=True)
    centre = value if pattern == "offset" else 0
    values = uniform(rng, type, shape, centre - size, centre + size)
    if pattern == "outliers":
        chosen = rng.random(shape, np.float32) < OUTLIER_SHARE
        values[chosen] = cast(values[chosen].astype(float) * (OUTLIER / size), type)
    if pattern == "nan" and values.size:
        rows = values.reshape(-1, shape[-1] if shape else 1)
        rows[moving_column(rows, step=2)] = np.nan
    return values


def uniform(
    rng: np.random.Generator, type: str, shape: Sequence[int], low: float = -1, high: float = 1
) -> Array:
    """Uniform floats. A large array is made of runs cut at random from a pool, at copying speed."""
    count = math.prod(shape)
    if count <= 16 * _RUN:
        return cast(rng.uniform(low, high, tuple(shape)), type)
    runs = _runs(type, low, high)
    chosen: Array = runs[rng.integers(len(runs), size=-(-count // _RUN))]
    return chosen.reshape(-1)[:count].reshape(shape)


def moving_column(rows: Array, first: int = 0, step: int = 1) -> tuple[Array, Array]:
    """An index of one element in every `step`-th row: the last column, then others."""
    chosen = np.arange(first, len(rows), step)
    return chosen, (-1 - 7 * chosen) % rows.shape[1]


def cast(values: Array, type: str) -> Array:
    """Rounded to a plain type; what a float type cannot hold becomes its largest number."""
    dtype = backend.dtype(type).numpy
    limit = math.inf
    if is_float(type):
        limit = float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]
    if np.abs(values).max(initial=0) > limit:
        values = np.where(np.isinf(values), values, np.clip(values, -limit, limit))
    return np.asarray(values).astype(dtype)


def storage(value: Value) -> Array:
    """The array that holds a value's bytes."""
    return value.raw if isinstance(value, backend.Quantized) else value


def plain(value: Value) -> Array:
    return value.dequantize() if isinstance(value, backend.Quantized) else value


def poison(value: Value, rows: Any) -> None:
    """Fills these rows with bytes that read as NaN in every float type and f16 block scale."""
    storage(value).view(np.uint8)[rows] = 0xFF


def is_float(type: str) -> bool:
    return backend.dtype(type).is_float


def pick[T](rng: np.random.Generator, choices: Sequence[T]) -> T:
    return choices[int(rng.integers(len(choices)))]


def extent(rng: np.random.Generator, high: int) -> int:
    """From 1 to `high`: log-uniform, or beside a tile edge."""
    if rng.random() < 0.3:
        return pick(rng, [edge for edge in TILE_EDGES if edge <= high])
    return int((high + 1) ** rng.random())


def chance(rng: np.random.Generator, probability: float = 0.5) -> bool:
    return bool(rng.random() < probability)


@lru_cache(32)
def _runs(type: str, low: float, high: float) -> Array:
    pool = cast(np.random.default_rng(0).uniform(low, high, _POOL), type)
    return sliding_window_view(pool, _RUN)


def _integer_range(type: str) -> tuple[int, int]:
    if type == "bool":
        return 0, 1
    limits = np.iinfo(backend.dtype(type).numpy)
    return limits.min, limits.max
