"""Valid blocks of every type, made without a quantizer.

Any bytes are valid codes and sub-block scales, so only the floating-point scales need care."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

import backend

Bytes = NDArray[np.uint8]

_POOL = 2039  # distinct random blocks of a type
# Byte offsets of a block's scales. A type that is not listed starts with its one f16 scale.
_SCALES = {
    **dict.fromkeys(("q4_1", "q5_1", "q4_K", "q5_K"), (0, 2)),
    "q2_K": (80, 82),
    "q3_K": (108,),
    "q6_K": (208,),
    "tq1_0": (52,),
    "tq2_0": (64,),
    "nvfp4": (0, 1, 2, 3),
}
_Q6_K_SUB_SCALES = slice(192, 208)


def random_blocks(
    rng: np.random.Generator, type: str, shape: Sequence[int], size: float = 1.0
) -> backend.Quantized:
    """Random blocks whose values reach about `size`."""
    pool = _random_pool(type, size)
    return _gather(pool, rng.integers(len(pool), size=_in_blocks(type, shape)), type)


def mixed_blocks(
    rng: np.random.Generator, type: str, shape: Sequence[int], size: float, share: float
) -> backend.Quantized:
    """Random blocks that reach about 1, but for a `share` of them that reach about `size`."""
    pool = np.concatenate([_random_pool(type, 1.0), _random_pool(type, size)])
    blocks = _in_blocks(type, shape)
    choice = rng.integers(_POOL, size=blocks) + _POOL * (rng.random(blocks) < share)
    return _gather(pool, choice, type)


def extreme_blocks(type: str, shape: Sequence[int]) -> backend.Quantized:
    """Rows in which every code and sub-block scale is at one end of its range, in turns."""
    pool = _filled(type, [0xFF, 0x00, 0x7F, 0x80, 0x77, 0xFF, 0x00])
    if type == "q6_K":  # its sub-block scales are signed bytes, unlike its codes
        pool[:, _Q6_K_SUB_SCALES] = np.array([[0x80], [0x80]] + [[0x7F]] * 5)
    reach = _reach(type, pool)
    _set_scales(type, pool, 2 ** np.floor(np.log2(1 / reach)) / [1, 4, 1, 1][: reach.shape[1]])
    blocks = _in_blocks(type, shape)
    rows = np.arange(np.prod(blocks[:-1], dtype=int)).reshape(*blocks[:-1], 1)
    return _gather(pool, np.broadcast_to(rows % len(pool), blocks), type)


def constant_blocks(type: str, shape: Sequence[int], value: float) -> backend.Quantized:
    """Blocks in which every element is `value`, or as near to it as the type allows."""
    return _gather(_constant(type, value), np.zeros(_in_blocks(type, shape), int), type)


@lru_cache(128)
def _random_pool(type: str, size: float) -> Bytes:
    rng = np.random.default_rng(list(type.encode()))
    pool = rng.integers(256, size=(_POOL, backend.dtype(type).size), dtype=np.uint8)
    reach = _reach(type, pool)
    scales = size * rng.uniform(0.5, 1, reach.shape) / reach
    if reach.shape[1] == 2:  # a scale and an offset: centre the block, as a quantizer does
        scales *= [2, 1 if type.endswith("K") else -1]
    _set_scales(type, pool, scales * rng.choice([-1, 1], (_POOL, 1)))
    return pool


@lru_cache(128)
def _constant(type: str, value: float) -> Bytes:
    pool = _filled(type, range(256))
    # Where a type has an offset, that alone carries the value, as after real quantization.
    carriers = np.array([0, 1] if _fields(type) == 2 else [1] * _fields(type))
    _set_scales(type, pool, np.tile(carriers, (256, 1)))
    first = _dequantize(type, pool)[:, :1]
    _set_scales(type, pool, carriers * value / np.where(first == 0, 1, first).astype(float))
    nearest = int(np.abs(_dequantize(type, pool) - value).max(axis=1).argmin())
    return pool[nearest : nearest + 1]


def _reach(type: str, blocks: Bytes) -> NDArray[Any]:
    """For each block and each of its scales, the largest value when that scale alone is 1."""
    columns = []
    for unit in np.eye(_fields(type)):
        _set_scales(type, blocks, np.tile(unit, (len(blocks), 1)))
        columns.append(np.abs(_dequantize(type, blocks)).max(axis=1))
    reach = np.stack(columns, axis=1).astype(float)
    return np.where(reach == 0, 1, reach)


def _set_scales(type: str, blocks: Bytes, scales: NDArray[Any]) -> None:
    halves = np.clip(scales, -65504, 65504).astype("<f2")
    if type == "mxfp4":  # a power of two
        blocks[:, :1] = np.rint(np.log2(np.maximum(np.abs(scales), 2.0**-100))) + 127
    elif type == "nvfp4":  # four unsigned 8-bit floats
        codes = np.minimum(np.abs(scales), 448).astype(ml_dtypes.float8_e4m3fn)
        blocks[:, :4] = codes.view(np.uint8)
    elif type == "q8_K":
        blocks[:, :4] = np.ascontiguousarray(scales, "<f4").view(np.uint8)
    elif type == "iq1_m":  # an f16 spread over the top nibbles of the last four 16-bit words
        nibbles = halves.view("<u2") >> np.array([0, 4, 8, 12]) & 15
        blocks[:, 49::2] = blocks[:, 49::2] & 15 | nibbles << 4
    else:
        for field, offset in enumerate(_SCALES.get(type, (0,))):
            blocks[:, offset : offset + 2] = halves[:, field, None].copy().view(np.uint8)


def _fields(type: str) -> int:
    return len(_SCALES.get(type, (0,)))


def _filled(type: str, fills: Sequence[int]) -> Bytes:
    return np.repeat(np.array(fills, np.uint8)[:, None], backend.dtype(type).size, axis=1)


def _dequantize(type: str, blocks: Bytes) -> NDArray[Any]:
    return backend.Quantized(blocks, type).dequantize()


def _in_blocks(type: str, shape: Sequence[int]) -> tuple[int, ...]:
    return (*shape[:-1], shape[-1] // backend.dtype(type).block)


def _gather(pool: Bytes, choice: NDArray[Any], type: str) -> backend.Quantized:
    row_bytes = choice.shape[-1] * pool.shape[1]
    return backend.Quantized(pool.take(choice, axis=0).reshape(*choice.shape[:-1], row_bytes), type)
