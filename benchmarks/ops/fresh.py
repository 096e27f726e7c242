"""Shapes that nobody tuned to: sizes log-uniform, every type equally likely."""

import itertools
import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

import backend
from backend.dtypes import CACHE_TYPES
from benchmarks.ops.indexing import Argmax, Gather, ScatterMax
from benchmarks.ops.matmul import MulMat
from benchmarks.ops.softmax import MASKINGS, Attention, Softmax
from benchmarks.ops.table import BLOCK_TYPES, FLOAT_TYPES, Row
from benchmarks.ops.workload import Family, Workload
from testops.data.inputs import chance, generator, pick

_CACHE_TYPES = tuple(each.name for each in CACHE_TYPES)
_WEIGHT_TYPES = (*BLOCK_TYPES, "i8")
_ELEMENT_TYPES = ("f64", *FLOAT_TYPES, "i8", "i16", "i32", "i64", "u8", "u16")
MOST_FLOPS = 10**10  # larger work is drawn again, since slow peers would take minutes


def _size(rng: np.random.Generator, low: int, high: int, multiple: int = 1) -> int:
    drawn = math.exp(rng.uniform(math.log(low), math.log(high + 1)))
    return max(int(drawn) // multiple, -(-low // multiple)) * multiple


def _softmax(rng: np.random.Generator) -> Workload:
    columns = _size(rng, 8, 200_000)
    rows = max(1, _size(rng, 100_000, 8_000_000) // columns)
    heads = _size(rng, 1, min(rows, 32))
    return Softmax(heads, rows // heads, columns, chance(rng), pick(rng, FLOAT_TYPES))


def _attention(rng: np.random.Generator) -> Workload:
    type = pick(rng, FLOAT_TYPES + _CACHE_TYPES)
    size = _size(rng, 40, 256, max(8, backend.dtype(type).block))
    kv_heads, group, keys = _size(rng, 1, 8), _size(rng, 1, 8), _size(rng, 256, 16_384)
    queries = min(_size(rng, 1, 1024), keys)
    return Attention(kv_heads * group, kv_heads, size, queries, keys, type, pick(rng, MASKINGS))


def _mul_mat(types: tuple[str, ...], rng: np.random.Generator) -> Workload:
    type = pick(rng, types)
    tile = pick(rng, (1, 32))  # ggml's fast kernels need whole tiles, as real models have
    k = _size(rng, 256, 16_384, max(tile, backend.dtype(type).block))
    return MulMat(type, _size(rng, 256, 16_384, tile), k, _size(rng, 1, 600))


def _indexing(rng: np.random.Generator) -> Workload:
    elements, rank = _size(rng, 100_000, 30_000_000), int(rng.integers(1, 4))
    sizes: list[int] = []
    for _ in range(rank - 1):
        sizes.append(_size(rng, 2, max(2, elements // math.prod(sizes) // 4)))
    shape = tuple(map(int, rng.permutation([*sizes, elements // math.prod(sizes)])))
    type, axis = pick(rng, _ELEMENT_TYPES), int(rng.integers(rank))
    count = _size(rng, max(1, shape[axis] // 8), shape[axis])
    slots = _size(rng, max(1, shape[0] // 100), shape[0])
    scatter = ScatterMax(pick(rng, FLOAT_TYPES), shape, slots)
    return pick(rng, [Argmax(type, shape, axis), Gather(type, shape, axis, count), scatter])


_DRAWS: dict[Family, Callable[[np.random.Generator], Workload]] = {
    Family.SOFTMAX: _softmax,
    Family.ATTENTION: _attention,
    Family.QUANTIZED: partial(_mul_mat, _WEIGHT_TYPES),
    Family.FLOAT: partial(_mul_mat, FLOAT_TYPES),
    Family.INDEXING: _indexing,
}


def rows(seed: int, count: int) -> Iterator[Row]:
    for family, draw in _DRAWS.items():
        rng = generator(seed, family)
        drawn = map(draw, itertools.repeat(rng))
        affordable = (workload for workload in drawn if workload.flops <= MOST_FLOPS)
        yield from map(Row, itertools.islice(affordable, count))
