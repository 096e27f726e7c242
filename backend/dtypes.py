"""Element types, under ggml's names."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from backend.errors import InvalidType, suggest


@dataclass(frozen=True, eq=False, slots=True)
class DType:
    """One type. There is one instance for each, so compare them with `is` or `==`."""

    name: str
    numpy: np.dtype[Any]  # uint8 for a block type
    block: int  # elements in a block
    size: int  # bytes in a block

    @property
    def is_block(self) -> bool:
        return self.block > 1

    @property
    def is_float(self) -> bool:
        return self in (F64, *FLOATS)

    @property
    def is_integer(self) -> bool:
        return self.block == 1 and self.numpy.kind in "iu"

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return dtype, (self.name,)


_PLAIN: dict[object, DType] = {}


def _plain(name: str, scalar: type) -> DType:
    numpy = np.dtype(scalar)
    _PLAIN[name] = _PLAIN[numpy] = DType(name, numpy, 1, numpy.itemsize)
    return _PLAIN[name]


F64 = _plain("f64", np.float64)
F32 = _plain("f32", np.float32)
F16 = _plain("f16", np.float16)
BF16 = _plain("bf16", ml_dtypes.bfloat16)
I8 = _plain("i8", np.int8)
I16 = _plain("i16", np.int16)
I32 = _plain("i32", np.int32)
I64 = _plain("i64", np.int64)
U8 = _plain("u8", np.uint8)
U16 = _plain("u16", np.uint16)
U32 = _plain("u32", np.uint32)
U64 = _plain("u64", np.uint64)
BOOL = _plain("bool", np.bool_)

FLOATS = (F32, F16, BF16)
INDICES = (I32, I64)


@cache
def _block_types() -> dict[str, DType]:
    import gguf

    found = {}
    for kind, (block, size) in gguf.GGML_QUANT_SIZES.items():
        if block == 1:
            continue
        try:
            gguf.dequantize(np.zeros((1, size), np.uint8), kind)
        except NotImplementedError:
            continue
        name = kind.name.lower()
        found[name] = DType(name.replace("_k", "_K"), U8.numpy, block, size)
    return found


def block_types() -> tuple[DType, ...]:
    """Every block type that the `gguf` package can dequantize."""
    return tuple(_block_types().values())


def dtype(like: Any) -> DType:
    """The type for one of ggml's names, a NumPy type or its name, or a `gguf` type."""
    if isinstance(like, DType):
        return like
    if type(like).__name__ == "GGMLQuantizationType":
        like = like.name
    if isinstance(like, str):
        like = like.strip().lower()
        if like in _PLAIN:
            return _PLAIN[like]
    try:
        if like is not None:
            return _PLAIN[np.dtype(like).newbyteorder("=")]
    except (KeyError, TypeError, ValueError, SyntaxError):
        pass
    if isinstance(like, str) and like in _block_types():
        return _block_types()[like]
    names = [known.name for known in (*_PLAIN.values(), *block_types())]
    raise InvalidType(f"unknown type '{like}'; {suggest(str(like), names)}")
