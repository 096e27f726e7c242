"""MUL_MAT under cube tiles: PyPTO's on-board tests, and the edges that they leave out."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from backend import CubeTile as Tile
from testops.data.inputs import chance, extent
from testops.spec.record import Case, Record

# The types of `matmul`: input, then output.
TYPE_PAIRS = [("f32", "f32"), ("i8", "i32")] + [
    (t, out) for t in ("f16", "bf16") for out in (t, "f32")
]


class Matmul(NamedTuple):
    """`a (m, k) @ b (k, n)` in PyPTO's terms. A case string swaps m with n, and a with b."""

    type_in: str
    type_out: str
    m: int
    k: int
    n: int
    tile: Tile | None = None
    trans_b: bool = False  # b is stored as (n, k)

    def case(self, op: Record, **params: Any) -> Case:
        return op.case(
            type_a=self.type_in,
            type_b=self.type_in,
            type_c=self.type_out,
            m=self.n,
            n=self.m,
            k=self.k,
            transposed_a=not self.trans_b,
            **(_settings(self.tile) if self.tile else {}),
            **params,
        )


PYPTO = (
    Matmul("f16", "f32", 64, 64, 64, Tile((32, 32), (32, 32), (32, 32), split_k=True)),
    Matmul("f16", "f32", 32, 7168, 1536, Tile((32, 32), (128, 128), (64, 64), split_k=True)),
    Matmul("f16", "f32", 32, 512, 128, Tile((32, 32), (128, 128), (64, 64), split_k=True)),
    Matmul("f16", "f32", 32, 1024, 512, Tile((32, 32), (128, 128), (256, 256), split_k=True)),
    Matmul("f16", "f32", 64, 64, 64, Tile((16, 16), (16, 16), (32, 32))),
    Matmul("f16", "f32", 64, 128, 128, Tile((64, 64), (128, 128), (128, 128))),
    Matmul("f16", "f32", 128, 128, 128, Tile((128, 128), (128, 128), (128, 128))),
    Matmul("f16", "f32", 32, 128, 128, Tile((32, 32), (64, 64), (64, 64))),
    Matmul("f16", "f32", 32, 128, 64, Tile((16, 32), (32, 64), (32, 64))),
    Matmul("i8", "i32", 32, 128, 64, Tile((16, 32), (64, 128), (32, 64))),
    Matmul("i8", "i32", 32, 128, 64, Tile((16, 32), (64, 128), (32, 64)), trans_b=True),
    Matmul("f32", "f32", 32, 128, 128, Tile((16, 32), (64, 128), (64, 128))),
    Matmul("f32", "f32", 32, 128, 128, Tile((16, 32), (64, 128), (64, 128)), trans_b=True),
    Matmul("f16", "f32", 32, 192, 64, Tile((16, 32), (32, 64, 96), (32, 64))),
    Matmul("f16", "f32", 32, 128, 192, Tile((32, 32), (64, 64), (64, 64))),
    Matmul("f16", "f32", 256, 256, 256, Tile((64, 64), (64, 64), (128, 128))),
    Matmul("f16", "f32", 32, 512, 576, Tile((32, 32), (128, 512), (64, 64))),
    Matmul("f16", "f32", 32, 7168, 1536, Tile((32, 32), (512, 512), (64, 64))),
    Matmul("f16", "f32", 32, 1536, 6144, Tile((32, 32), (256, 256), (128, 128))),
    Matmul("f16", "f32", 32, 7168, 576, Tile((32, 32), (512, 512), (64, 64))),
    Matmul("f16", "f16", 64, 128, 128, Tile((32, 64), (64, 128), (64, 64))),
    Matmul("f16", "f16", 16, 7168, 2048, Tile((16, 16), (1024, 1024), (64, 64))),
    Matmul("f16", "f16", 16, 7168, 1024, Tile((16, 16), (1024, 1024), (64, 64))),
    Matmul("f16", "f16", 64, 256, 128, Tile((32, 64), (64, 256), (64, 128))),
    Matmul("f16", "f16", 32, 7168, 1536, Tile((32, 32), (256, 256), (128, 128))),
    Matmul("f16", "f16", 32, 1536, 6144, Tile((32, 32), (256, 256), (64, 64))),
    Matmul("f16", "f16", 32, 7168, 576, Tile((32, 32), (256, 256), (64, 64))),
    Matmul("f16", "f16", 4, 7168, 1536, Tile((16, 16), (256, 256), (64, 64))),
    Matmul("f16", "f16", 4, 1536, 6144, Tile((16, 16), (256, 256), (64, 64))),
    Matmul("bf16", "bf16", 64, 128, 128, Tile((64, 64), (64, 64), (64, 64))),
    Matmul("bf16", "f32", 64, 128, 128, Tile((32, 64), (64, 128), (64, 128))),
    Matmul("f16", "f32", 2, 128, 128, Tile((16, 16), (128, 128), (128, 128))),
    Matmul("f16", "f32", 16, 35, 32, Tile((16, 16), (32, 32), (32, 32))),
    Matmul("f16", "f32", 16, 32, 35, Tile((16, 16), (32, 32), (32, 32))),
    Matmul("f16", "f32", 64, 64, 64, Tile((32, 32), (32, 32), (32, 32)), trans_b=True),
    Matmul("f16", "f32", 8, 576, 256, Tile((32, 32), (64, 64), (64, 64)), trans_b=True),
    Matmul("f16", "f32", 8, 64, 64, Tile((32, 32), (32, 32), (32, 32)), trans_b=True),
    Matmul("i8", "i32", 32, 16384, 7168, Tile((16, 16), (128, 128), (128, 128))),
)


def tile_of(case: Case) -> Tile | None:
    tile = Tile(case.cube_m, case.cube_k, case.cube_n, case.split_k)
    return tile if any(tile) else None


def _settings(tile: Tile) -> dict[str, Any]:
    return {"cube_m": tile.m, "cube_k": tile.k, "cube_n": tile.n, "split_k": tile.split_k}


def grid(op: Record) -> Iterator[Case]:
    return (matmul.case(op, pypto=True) for matmul in PYPTO)


def edges(op: Record) -> Iterator[Case]:
    """Tiles of one element, of odd sizes that split a pair of 16-bit terms, and past the edges."""
    tiles = [
        Tile((1, 1), (1, 1), (1, 1)),
        Tile((3, 6), (5, 10, 15), (7, 21)),
        Tile((16, 32), (16, 64, 32), (48, 96)),
        Tile((512, 1024), (512, 512), (512, 1024)),
    ]
    for type_in, type_out in TYPE_PAIRS:
        splits = [False] if type_out in ("f16", "bf16") else [False, True]
        for tile in (tile._replace(split_k=split) for tile in tiles for split in splits):
            for trans_b in (False, True):
                yield Matmul(type_in, type_out, 37, 131, 101, tile, trans_b).case(op)
        tile = tiles[2]._replace(split_k=splits[-1])
        matmul = Matmul(type_in, type_out, 70, 1100, 200, tile)
        yield matmul.case(op, repeats=10)
        yield matmul.case(op, pattern="extreme")
        yield matmul._replace(k=70).case(op, bs=(3, 2))
        yield matmul._replace(k=0).case(op)


def random_settings(rng: np.random.Generator, may_split: bool) -> dict[str, Any]:
    def sizes(count: int) -> tuple[int, ...]:
        block = extent(rng, 130)
        return (block, *(block * extent(rng, 4) for _ in range(count - 1)))

    return _settings(Tile(sizes(2), sizes(2 + chance(rng)), sizes(2), may_split and chance(rng)))
