"""MUL_MAT: which cases there are."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import backend
from testops.cases.products import mul_mat_tiles
from testops.data.inputs import TILE_EDGES, chance, extent, pick
from testops.spec.params import BLOCK_TYPES, FLOAT_TYPES
from testops.spec.record import Case, Record

FLOATS = list(FLOAT_TYPES)
WEIGHT_TYPES = [*FLOAT_TYPES, "f8_e4m3", *BLOCK_TYPES]
# Kernels switch on the number of columns: one, a few, and whole tiles.
COLUMNS = [1, 4, 33]
INT8 = {"type_a": "i8", "type_b": "i8", "type_c": "i32"}
MATMULS = [INT8, *(dict.fromkeys(INT8, type) for type in ("f16", "bf16"))]
_PERMUTATIONS = [(0, 2, 1, 3), (0, 1, 3, 2), (0, 3, 2, 1)]


def grid(op: Record) -> Iterator[Case]:
    for type in WEIGHT_TYPES:
        cases = partial(op.cases, type_a=type, m=16, k=256)
        yield from cases(n=[*range(1, 10), 16])
        yield from cases(n=[1, 16], bs=(3, 2), nr=[(1, 1), (2, 1), (1, 2), (2, 2)])
        yield from cases(n=[1, 8], bs=(2, 3), per=_PERMUTATIONS)
        yield from cases(m=100, n=COLUMNS, k=1024, packed=[0, 1])
        yield from cases(n=[1, 9], bs=(2, 1), k_v=512)
        yield from cases(n=[1, 9], bs=(2, 1), m_v=19, pad=[0, 16], offset_a=[0, 16])
        yield from cases(n=5, type_b=["f16", "bf16"], bs=(2, 1), nr=(2, 1), packed=[0, 1])
    yield from op.cases(type_a=FLOATS, type_b=FLOATS, m=[67, 300], n=[1, 7, 130], k=[77, 1057])
    yield from op.cases(type_a=FLOATS, m=83, n=COLUMNS, k=65, per=(1, 0, 2, 3))
    yield from op.cases(type_a=FLOATS, m=83, n=COLUMNS, k=[65, 600], transposed_a=1)
    yield from op.cases(type_a=["f16", "q4_0"], m=64, n=COLUMNS, k=128, o=3)
    yield from op.cases(m=32, n=COLUMNS, k=96, bs=(3, 2), src_overlap=1)
    for types in MATMULS:
        yield from op.cases(**types, m=[16, 131], n=COLUMNS, k=[64, 1057], transposed_a=[0, 1])
        yield from op.cases(**types, m=20, n=9, k=40, bs=(3, 2))


def edges(op: Record) -> Iterator[Case]:
    # Activations narrowed to f16; a vector tail that loses work or reads past the row.
    yield from op.cases(type_a=FLOATS, m=16, n=COLUMNS, k=[32, 256], pattern="spike", value=70000)
    yield from op.cases(type_a=FLOATS, m=1, n=1, k=range(1, 67), pattern="constant")
    yield from op.cases(type_a=FLOATS, m=5, n=COLUMNS, k=[1, 9, 31, 33, 100], k_v=128)
    # Sums kept in 16 bits stall.
    yield from op.cases(type_a=FLOATS, m=16, n=COLUMNS, k=70000 // 32 * 32, pattern="constant")
    # Rounding errors that agree add up, in a sum that is not taken in parts.
    long = partial(op.cases, k=2**18 + 256, pattern="constant", value=0.1)
    yield from long(m=1, n=1, type_a=["f32", "q8_0", "q4_K"])
    yield from long(m=3, n=2, transposed_a=1)
    yield from op.cases(type_a="f8_e4m3", m=[3, 83], n=COLUMNS, k=[3, 65], transposed_a=[0, 1])
    for type in WEIGHT_TYPES:
        yield from _edges_of_type(op, type)
    for types in (*({"type_a": type} for type in FLOAT_TYPES), *MATMULS):
        yield from _tile_edges(op, **types, k=37)
        yield from op.cases(**types, m=19, n=[1, 13], k=[0, *TILE_EDGES, 511, 513, 1025, 4099])
    for type in ("q4_0", "q8_0", "q4_K"):
        yield from _tile_edges(op, type_a=type, k=256)
        yield from _tile_edges(op, type_a=type, k=256, packed=1)
    yield from op.cases(type_a="iq2_xs", m=TILE_EDGES, n=[1, 2, 13], k=256, packed=[0, 1])
    for types in MATMULS:  # -128 times -128 saturates a 16-bit sum of two
        options = {"m": 33, "n": COLUMNS, "k": [2, 64, 4099], "transposed_a": [0, 1]}
        yield from op.cases(**types, **options, pattern=["extreme", "ties"])
    # More rows than a GPU grid holds; races; 32-bit offsets.
    for type in ("f16", "q4_0"):
        yield from op.cases(type_a=type, m=65537, n=[1, 9], k=32)
        yield from op.cases(type_a=type, m=3, n=65537, k=32)
        yield from op.cases(type_a=type, m=1024, n=1024, k=64)
        yield from op.cases(type_a=type, m=[8, 300], n=[1, 40], k=4096, repeats=20)
        yield from op.cases(type_a=type, m=9, n=[2, 33], bs=[(1, 1), (2, 1)], far=["w", "x", "out"])
    # So few rows that threads must share each one.
    yield from op.cases(type_a="q4_0", m=24, n=[1, 3], k=[2048, 4128], packed=[0, 1])
    yield from op.cases(type_a=["q4_K", "q6_K", "iq2_xs"], m=13, n=2, k=2304, packed=[0, 1])


def _edges_of_type(op: Record, type: str) -> Iterator[Case]:
    block = max(backend.dtype(type).block, 32)
    cases = partial(op.cases, type_a=type, m=17, n=COLUMNS, k=512)
    # Odd numbers of blocks; a block's sum of activations that overflows f16.
    yield from cases(k=[block, 3 * block], pattern="constant", value=[1, 2048])
    yield from cases(k=[block, 3 * block, 17 * block], packed=[0, 1])
    # Integer multiply-adds that saturate.
    yield from cases(k=[block, 2048], pattern="extreme", packed=[0, 1])
    yield from cases(pattern=["large", "tiny", "outliers", "ties", "nan"])
    yield from cases(pattern="scaled", value=[1e-9, 1e9], n=[1, 33])


def _tile_edges(op: Record, **fixed: Any) -> Iterator[Case]:
    yield from op.cases(**fixed, m=[0, *TILE_EDGES], n=[1, 13])
    yield from op.cases(**fixed, m=35, n=sorted({*range(18), *TILE_EDGES}))


def perf(op: Record) -> Iterator[Case]:
    for n in (1, 8, 512):
        cases = partial(op.cases, m=4096, n=n, k=14336)
        yield from cases(type_a=["f32", "f16"])
        yield from cases(type_a="bf16", type_b="bf16")
        yield from cases(type_a=["q8_0", "q4_0", "q4_K", "q6_K"], packed=[0, 1])
        yield from cases(type_a=["iq2_xxs", "iq3_s", "tq2_0", "nvfp4"], packed=1)
    halves = dict.fromkeys(INT8, "f16")
    yield op.case(**halves, n=32, k=7168, m=1536)
    yield op.case(**halves, n=4, k=1536, m=6144)
    yield op.case(**INT8, n=32, k=16384, m=7168)


def random(op: Record, rng: np.random.Generator) -> Case:
    params: dict[str, Any] = {
        "type_a": pick(rng, WEIGHT_TYPES if chance(rng, 0.6) else FLOAT_TYPES),
        "type_b": pick(rng, ("f32", "f32", *FLOAT_TYPES)),
        "nr": (extent(rng, 2), extent(rng, 2)),
        "packed": chance(rng, 0.3),
    }
    if chance(rng, 0.15):
        params = dict(pick(rng, MATMULS))
    elif chance(rng, 0.2):
        type_in, type_out = pick(rng, mul_mat_tiles.TYPE_PAIRS)
        params = {"type_a": type_in, "type_b": type_in, "type_c": type_out}
        params |= mul_mat_tiles.random_settings(rng, may_split=type_out in ("f32", "i32"))
    block = backend.dtype(params["type_a"]).block
    m, k = extent(rng, 300), block * extent(rng, 1200 // block)
    layouts: list[dict[str, Any]] = [
        {"per": pick(rng, _PERMUTATIONS)},
        {"k_v": k + block * extent(rng, 3)},
        {"m_v": m + extent(rng, 3)},
        {"transposed_a": block == 1},
    ]
    return op.case(
        **params,
        **(pick(rng, layouts) if chance(rng) else {}),
        m=m,
        n=extent(rng, 70),
        k=k,
        bs=(extent(rng, 3), extent(rng, 2)) if chance(rng, 0.3) else (1, 1),
        pattern=pick(rng, op.patterns) if chance(rng, 0.4) else "uniform",
    )
