"""The fixed shapes."""

from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks.ops.indexing import Argmax, Gather, ScatterMax
from benchmarks.ops.matmul import Matmul, MulMat
from benchmarks.ops.softmax import Attention, Softmax
from benchmarks.ops.workload import Workload

FLOAT_TYPES = ("f32", "f16", "bf16")
_BLOCK_TYPES = ("q8_0", "q4_0", "q4_K", "q6_K")


@dataclass(frozen=True)
class Row:
    workload: Workload
    cold: bool = False  # weights out of cache
    in_headline: bool = True

    @property
    def label(self) -> str:
        return self.workload.label + ", out of cache" * self.cold


def _mul_mat_rows() -> Iterator[Row]:
    def shape(type: str, n: int) -> MulMat:
        return MulMat(type, 4096, 14336, n)

    for type in FLOAT_TYPES + _BLOCK_TYPES:
        yield Row(shape(type, 1))
        yield Row(shape(type, 1), cold=True, in_headline=False)
    for type in _BLOCK_TYPES:  # these fit L3
        yield Row(MulMat(type, 2048, 4096, 1), in_headline=False)
    for n in 8, 512:
        yield from (Row(shape(type, n)) for type in FLOAT_TYPES + _BLOCK_TYPES)


ROWS = (
    Row(Softmax(1, 1024, 1024)),
    Row(Softmax(1, 1024, 1024, masked=True)),
    Row(Softmax(32, 512, 512, masked=True)),
    Row(Softmax(1, 1, 151_936)),
    Row(Attention(32, 8, 128, 512, 512)),
    Row(Attention(32, 8, 128, 512, 4096)),
    Row(Attention(9, 3, 64, 2048, 2048)),
    Row(Attention(32, 8, 128, 1, 8192)),
    Row(Attention(32, 8, 128, 8, 8192)),
    Row(Attention(32, 8, 128, 1, 8192, "q8_0")),
    *_mul_mat_rows(),
    Row(Matmul("f16", n=32, k=7168, m=1536)),
    Row(Matmul("f16", n=4, k=1536, m=6144)),
    Row(Matmul("i8", n=32, k=16384, m=7168)),
    Row(Argmax("f32", (32, 151_936), 1)),
    Row(Argmax("f16", (32, 151_936), 1)),
    Row(Argmax("f32", (2048, 2048), 0)),
    Row(Gather("f32", (50_000, 512), 0, 8192)),
    Row(Gather("f32", (2048, 2048), 1, 1024)),
    Row(ScatterMax("f32", (500_000, 64), 20_000)),
    Row(ScatterMax("f32", (4_000_000, 1), 100_000)),
)

COMPUTE_BOUND = (
    Attention(32, 8, 128, 512, 512),
    Attention(9, 3, 64, 2048, 2048),
    Attention(8, 1, 128, 8, 8192),
    *(MulMat(type, 2048, 4096, 512) for type in FLOAT_TYPES + _BLOCK_TYPES + ("i8",)),
)
