"""The fixed shapes, with their targets on a Zen 3 (AVX2) and on a Zen 5 (AVX-512)."""

from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks.ops.indexing import Argmax, Gather, ScatterMax
from benchmarks.ops.matmul import Matmul, MulMat
from benchmarks.ops.softmax import Attention, Softmax
from benchmarks.ops.workload import Family, Workload

HEADLINE = 2.0
FLOORS = {
    Family.SOFTMAX: 2.3,
    Family.ATTENTION: 2.2,
    Family.QUANTIZED: 1.7,
    Family.FLOAT: 1.15,
    Family.INDEXING: 2.5,
}
FLOAT_TYPES = ("f32", "f16", "bf16")
_BLOCK_TYPES = ("q8_0", "q4_0", "q4_K", "q6_K")


@dataclass(frozen=True)
class Target:
    """A multiple of the best peer's speed or, with `limit`, a share of that limit."""

    value: float
    limit: str = ""

    def __str__(self) -> str:
        return f"{self.value:.0%} of {self.limit}" if self.limit else f"{self.value:g}x"


@dataclass(frozen=True)
class Row:
    workload: Workload
    avx2: Target = Target(1)
    avx512: Target | None = None  # where it differs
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
        yield Row(shape(type, 1), Target(0.9, "memory"), cold=True, in_headline=False)
    for type in _BLOCK_TYPES:  # these fit L3
        yield Row(MulMat(type, 2048, 4096, 1), Target(1.6), in_headline=False)
    for type, ratio in zip(
        FLOAT_TYPES + _BLOCK_TYPES, (1.4, 1.4, 1.4, 1.9, 2.4, 2.4, 4), strict=True
    ):
        yield Row(shape(type, 8), Target(ratio))
    yield Row(shape("f32", 512), Target(0.92, "f32"))
    yield Row(shape("f16", 512), Target(0.92, "f32"))
    yield Row(shape("bf16", 512), Target(0.92, "f32"), Target(0.85, "bf16"))
    yield Row(shape("q8_0", 512), Target(2), Target(4))
    yield Row(shape("q4_0", 512), Target(2.4))
    yield Row(shape("q4_K", 512), Target(1.8), Target(1.6))
    yield Row(shape("q6_K", 512), Target(1.8))


ROWS = (
    Row(Softmax(1, 1024, 1024), Target(2.5)),
    Row(Softmax(1, 1024, 1024, masked=True), Target(2.5)),
    Row(Softmax(32, 512, 512, masked=True), Target(4)),
    Row(Softmax(1, 1, 151_936), Target(2.5)),
    Row(Attention(32, 8, 128, 512, 512), Target(2), Target(3)),
    Row(Attention(32, 8, 128, 512, 4096), Target(0.85, "f32"), Target(0.8, "f32")),
    Row(Attention(9, 3, 64, 2048, 2048), Target(0.8, "f32"), Target(0.75, "f32")),
    Row(Attention(32, 8, 128, 1, 8192), Target(4.5), Target(3.5)),
    Row(Attention(32, 8, 128, 8, 8192), Target(2.5), Target(4)),
    Row(Attention(32, 8, 128, 1, 8192, "q8_0"), Target(7), Target(8)),
    *_mul_mat_rows(),
    Row(Matmul("f16", n=32, k=7168, m=1536), Target(1.2)),
    Row(Matmul("f16", n=4, k=1536, m=6144), Target(1.2)),
    Row(Matmul("i8", n=32, k=16384, m=7168), Target(0.75, "i16"), Target(1.6)),
    Row(Argmax("f32", (32, 151_936), 1), Target(1.5)),
    Row(Argmax("f16", (32, 151_936), 1), Target(20)),
    Row(Argmax("f32", (2048, 2048), 0), Target(10)),
    Row(Gather("f32", (50_000, 512), 0, 8192), Target(1)),
    Row(Gather("f32", (2048, 2048), 1, 1024), Target(1.5)),
    Row(ScatterMax("f32", (500_000, 64), 20_000), Target(2)),
    Row(ScatterMax("f32", (4_000_000, 1), 100_000), Target(5), Target(3)),
)

SCALING = 1.85  # of two threads over one, where arithmetic is the bound
COMPUTE_BOUND = (
    Attention(32, 8, 128, 512, 512),
    Attention(9, 3, 64, 2048, 2048),
    Attention(8, 1, 128, 8, 8192),
    *(MulMat(type, 2048, 4096, 512) for type in FLOAT_TYPES + _BLOCK_TYPES + ("i8",)),
)
