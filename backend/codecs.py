"""Between blocks and float32, in NumPy: by the `gguf` package, and here for what it lacks.

Both sides have a row for each block."""

from collections.abc import Callable
from typing import Any

import numpy as np
lazy import gguf
lazy from gguf.quants import IQ4_NL

from backend.dtypes import CACHE_TYPES, DType

type _Array = np.ndarray[Any, Any]
type _Codec = Callable[[_Array], _Array]

_PAIRS = np.arange(0, 8, 2, dtype=np.uint8)  # where a byte's four 2-bit codes start


def _scale(blocks: _Array, type: str = "<f2") -> _Array:
    return blocks[:, : np.dtype(type).itemsize].copy().view(type).astype(np.float32)


def _with_scale(scale: _Array, codes: _Array) -> _Array:
    return np.hstack([scale.astype("<f2").view(np.uint8), codes.astype(np.uint8)])


def _decode_q1_0(blocks: _Array) -> _Array:
    scale = _scale(blocks)
    return np.where(np.unpackbits(blocks[:, 2:], axis=1, bitorder="little"), scale, -scale)


def _decode_q2_0(blocks: _Array) -> _Array:
    codes = (blocks[:, 2:, None] >> _PAIRS & 3).reshape(len(blocks), -1)
    values: _Array = (codes.astype(np.float32) - 1) * _scale(blocks)
    return values


def _encode_q1_0(x: _Array) -> _Array:
    signs = np.packbits(x >= 0, axis=1, bitorder="little")
    return _with_scale(np.abs(x).mean(axis=1, keepdims=True), signs)


def _encode_q2_0(x: _Array) -> _Array:
    peak = np.abs(x).max(axis=1, keepdims=True)
    steps = x * np.where(peak > 0, 1 / peak, 0)
    codes = 1 + (steps >= 0.5) - (steps <= -0.5)
    return _with_scale(peak, (codes.reshape(len(x), -1, 4) << _PAIRS).sum(axis=2))


def _encode_iq4_nl(x: _Array) -> _Array:
    """The levels nearest at full range, then the least-squares scale."""
    levels = np.array(IQ4_NL.kvalues, np.float32)
    peak = np.take_along_axis(x, np.abs(x).argmax(axis=1)[:, None], axis=1)
    empty = np.abs(peak) < 1e-15
    scaled = np.where(empty, levels[0], x * (1 / (peak / levels[0])))
    codes = np.searchsorted((levels[:-1] + levels[1:]) / 2, scaled, side="right").astype(np.uint8)
    weighted = np.square(x, dtype=np.float64) * levels[codes]
    fit = (weighted * x).sum(axis=1) / (weighted * levels[codes]).sum(axis=1)
    return _with_scale(np.where(empty, 0, fit[:, None]), codes[:, :16] | codes[:, 16:] << 4)


_DECODERS: dict[str, _Codec] = {
    "q1_0": _decode_q1_0,
    "q2_0": _decode_q2_0,
    # These two also hold sums of their codes, which add nothing to the values.
    "q8_1": lambda blocks: blocks[:, 4:].view(np.int8) * _scale(blocks),
    "q8_K": lambda blocks: blocks[:, 4:260].view(np.int8) * _scale(blocks, "<f4"),
}
_ENCODERS: dict[str, _Codec] = {
    "q1_0": _encode_q1_0,
    "q2_0": _encode_q2_0,
    "iq4_nl": _encode_iq4_nl,
}
# The other types are made by a search that belongs to llama-quantize.
ENCODED = (*(each.name for each in CACHE_TYPES), "q1_0", "q2_0", "tq1_0", "tq2_0")


def _by_gguf(function: str, blocks: _Array, dtype: DType) -> _Array:
    # gguf works through 16 rows at a time, so many short rows would be slow.
    row = getattr(gguf, function)(blocks.reshape(1, -1), gguf.GGMLQuantizationType(dtype.number))
    return np.reshape(row, (len(blocks), -1))


def decode(blocks: _Array, dtype: DType) -> _Array:
    own = _DECODERS.get(dtype.name)
    return own(blocks) if own else _by_gguf("dequantize", blocks, dtype)


def encode(values: _Array, dtype: DType) -> _Array:
    """For a type in ENCODED."""
    own = _ENCODERS.get(dtype.name)
    return own(values) if own else _by_gguf("quantize", values, dtype)
