"""The fixed shapes."""

from collections.abc import Iterator
from dataclasses import dataclass

from backend.dtypes import WEIGHT_TYPES
from benchmarks.ops.indexing import Argmax, Gather, ScatterMax
from benchmarks.ops.matmul import Matmul, MulMat
from benchmarks.ops.recurrent import DeltaNet, SsmScan
from benchmarks.ops.softmax import Attention, Softmax
from benchmarks.ops.workload import Workload

FLOAT_TYPES = ("f32", "f16", "bf16")
BLOCK_TYPES = tuple(each.name for each in WEIGHT_TYPES)
_COMMON_TYPES = ("q8_0", "q4_0", "q4_K", "q6_K")
_RARE_TYPES = ("iq1_s", "iq2_xxs", "iq2_s", "iq3_s", "tq2_0", "q1_0", "q2_0", "nvfp4")
_COLUMNS = (1, 5, 300)


@dataclass(frozen=True)
class Row:
    workload: Workload
    cold: bool = False  # weights out of cache
    in_headline: bool = True

    @property
    def label(self) -> str:
        return self.workload.label + ", out of cache" * self.cold


def _in_l3(type: str, n: int) -> MulMat:
    """Qwen2.5 1.5B's feed-forward matrix, which in a block type fits a 32 MB L3."""
    return MulMat(type, 8960, 1536, n)


def _mul_mat_rows() -> Iterator[Row]:
    yield from (Row(MulMat(type, 4096, 14336, 1)) for type in ("f32", "f16"))
    yield from (Row(_in_l3(type, n)) for n in _COLUMNS[1:] for type in FLOAT_TYPES)
    yield Row(_in_l3("f32", 512))
    yield from (Row(_in_l3(type, n)) for n in _COLUMNS for type in _COMMON_TYPES)
    yield Row(_in_l3("q5_K", 300))
    yield Row(MulMat("q4_K", 4096, 14336, 1), cold=True, in_headline=False)
    yield from (Row(_in_l3(type, n)) for n in (1, 300) for type in _RARE_TYPES)


EVERY_TYPE = tuple(Row(_in_l3(type, n)) for n in _COLUMNS for type in BLOCK_TYPES)

ROWS = (
    Row(Softmax(1, 1024, 1024)),
    Row(Softmax(32, 512, 512, masked=True)),
    Row(Softmax(1, 1, 151_936)),
    Row(Attention(32, 8, 128, 512, 512)),
    Row(Attention(8, 2, 128, 512, 4096)),
    Row(Attention(9, 3, 64, 2048, 2048)),
    Row(Attention(32, 8, 128, 1, 8192)),
    Row(Attention(32, 8, 128, 8, 8192)),
    Row(Attention(16, 2, 128, 1, 6144, "q8_0")),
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
    *(Row(DeltaNet(32, 128, 128, n)) for n in (1, 512)),
    *(Row(SsmScan(48, 64, 128, n)) for n in (1, 512)),
)

COMPUTE_BOUND = (
    Attention(32, 8, 128, 512, 512),
    Attention(9, 3, 64, 2048, 2048),
    Attention(8, 1, 128, 8, 8192),
    *(MulMat(type, 2048, 4096, 512) for type in FLOAT_TYPES + _COMMON_TYPES + ("i8",)),
)
