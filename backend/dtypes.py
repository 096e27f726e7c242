"""Element types, under ggml's names."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from backend.errors import InvalidType, suggest


@dataclass(frozen=True, eq=False)
class DType:
    """One type. There is one instance for each, so compare them with `is` or `==`."""

    name: str
    numpy_name: str  # uint8 for a block type
    block: int  # elements in a block
    size: int  # bytes in a block
    number: int = -1  # in ggml and GGUF, which only ever add to them

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self in (BF16, F8):
            import ml_dtypes  # noqa: F401 (it gives NumPy the name, and is slow to import)
        return np.dtype(self.numpy_name)

    @property
    def is_block(self) -> bool:
        return self.block > 1

    @property
    def is_float(self) -> bool:
        return self in (F64, F8, *FLOATS)

    @property
    def is_integer(self) -> bool:
        return self.block == 1 and "int" in self.numpy_name

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return dtype, (self.name,)


type TypeLike = DType | DTypeLike | IntEnum  # the last is one of `gguf`'s types

F64 = DType("f64", "float64", 1, 8, 28)
F32 = DType("f32", "float32", 1, 4, 0)
F16 = DType("f16", "float16", 1, 2, 1)
BF16 = DType("bf16", "bfloat16", 1, 2, 30)
F8 = DType("f8_e4m3", "float8_e4m3fn", 1, 1, 43)
I8 = DType("i8", "int8", 1, 1, 24)
I16 = DType("i16", "int16", 1, 2, 25)
I32 = DType("i32", "int32", 1, 4, 26)
I64 = DType("i64", "int64", 1, 8, 27)
U8 = DType("u8", "uint8", 1, 1)
U16 = DType("u16", "uint16", 1, 2)
U32 = DType("u32", "uint32", 1, 4)
U64 = DType("u64", "uint64", 1, 8)
BOOL = DType("bool", "bool", 1, 1)

PLAIN_TYPES = (F64, F32, F16, BF16, F8, I8, I16, I32, I64, U8, U16, U32, U64, BOOL)
_BLOCKS = (
    DType("q4_0", "uint8", 32, 18, 2),
    DType("q4_1", "uint8", 32, 20, 3),
    DType("q5_0", "uint8", 32, 22, 6),
    DType("q5_1", "uint8", 32, 24, 7),
    DType("q8_0", "uint8", 32, 34, 8),
    DType("iq4_nl", "uint8", 32, 18, 20),
    DType("mxfp4", "uint8", 32, 17, 39),
    DType("q2_K", "uint8", 256, 84, 10),
    DType("q3_K", "uint8", 256, 110, 11),
    DType("q4_K", "uint8", 256, 144, 12),
    DType("q5_K", "uint8", 256, 176, 13),
    DType("q6_K", "uint8", 256, 210, 14),
    DType("iq4_xs", "uint8", 256, 136, 23),
    DType("nvfp4", "uint8", 64, 36, 40),
    DType("q1_0", "uint8", 128, 18, 41),
    DType("q2_0", "uint8", 64, 18, 42),
    DType("tq1_0", "uint8", 256, 54, 34),
    DType("tq2_0", "uint8", 256, 66, 35),
    DType("iq1_s", "uint8", 256, 50, 19),
    DType("iq1_m", "uint8", 256, 56, 29),
    DType("iq2_xxs", "uint8", 256, 66, 16),
    DType("iq2_xs", "uint8", 256, 74, 17),
    DType("iq2_s", "uint8", 256, 82, 22),
    DType("iq3_xxs", "uint8", 256, 98, 18),
    DType("iq3_s", "uint8", 256, 110, 21),
    DType("q8_1", "uint8", 32, 36, 9),
    DType("q8_K", "uint8", 256, 292, 15),
)
_NAMED = {name: each for each in PLAIN_TYPES for name in (each.name, each.numpy_name)}
_NAMED |= {each.name.lower(): each for each in _BLOCKS}

FLOATS = (F32, F16, BF16)
INDICES = (I32, I64)
# ggml rounds activations to these inside a product. No file holds them, and none of its ops
# takes them.
ACTIVATION_TYPES = (_NAMED["q8_1"], _NAMED["q8_k"])
WEIGHT_TYPES = tuple(each for each in _BLOCKS if each not in ACTIVATION_TYPES)
# The block types that a KV cache may have.
CACHE_TYPES = tuple(each for each in WEIGHT_TYPES if each.block == 32)


def block_types() -> tuple[DType, ...]:
    """Every block type of ggml 1.0."""
    return _BLOCKS


@cache
def _from_numpy(numpy: np.dtype[Any]) -> DType:
    return _NAMED[numpy.name]


def dtype(like: TypeLike) -> DType:
    """The `DType` that a name or another library's type stands for.

    Parameters
    ----------
    like
        One of ggml's names, a NumPy type or its long name, or a `gguf` type. A short name is
        always ggml's: "i8" has 8 bits, where NumPy's has 8 bytes.

    Raises
    ------
    InvalidType
        For any other, with the nearest name.
    """
    if isinstance(like, DType):
        return like
    if isinstance(like, IntEnum):
        like = like.name
    if isinstance(like, str):
        like = like.strip().lower()
        if like in _NAMED:
            return _NAMED[like]
    try:
        if like is not None:
            return _from_numpy(np.dtype(like))
    except KeyError, TypeError, ValueError, SyntaxError:
        pass
    names = [known.name for known in (*PLAIN_TYPES, *_BLOCKS)]
    raise InvalidType(f"unknown type '{like}'; {suggest(str(like), names)}")
