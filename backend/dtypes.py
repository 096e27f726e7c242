"""Element types, under ggml's names."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from backend.errors import InvalidType, suggest


@dataclass(frozen=True, eq=False)
class DType:
    """One type. There is one instance for each, so compare them with `is` or `==`."""

    name: str
    numpy_name: str  # uint8 for a block type
    block: int  # elements in a block
    size: int  # bytes in a block

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self.numpy_name == "bfloat16":
            import ml_dtypes  # noqa: F401 (it gives NumPy the name, and is slow to import)
        return np.dtype(self.numpy_name)

    @property
    def is_block(self) -> bool:
        return self.block > 1

    @property
    def is_float(self) -> bool:
        return self in (F64, *FLOATS)

    @property
    def is_integer(self) -> bool:
        return self.block == 1 and "int" in self.numpy_name

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return dtype, (self.name,)


F64 = DType("f64", "float64", 1, 8)
F32 = DType("f32", "float32", 1, 4)
F16 = DType("f16", "float16", 1, 2)
BF16 = DType("bf16", "bfloat16", 1, 2)
I8 = DType("i8", "int8", 1, 1)
I16 = DType("i16", "int16", 1, 2)
I32 = DType("i32", "int32", 1, 4)
I64 = DType("i64", "int64", 1, 8)
U8 = DType("u8", "uint8", 1, 1)
U16 = DType("u16", "uint16", 1, 2)
U32 = DType("u32", "uint32", 1, 4)
U64 = DType("u64", "uint64", 1, 8)
BOOL = DType("bool", "bool", 1, 1)

_PLAIN = (F64, F32, F16, BF16, I8, I16, I32, I64, U8, U16, U32, U64, BOOL)
_NAMED = {name: each for each in _PLAIN for name in (each.name, each.numpy_name)}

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
        found[name] = DType(name.replace("_k", "_K"), "uint8", block, size)
    return found


def block_types() -> tuple[DType, ...]:
    """Every block type that the `gguf` package can dequantize."""
    return tuple(_block_types().values())


@cache
def _from_numpy(numpy: np.dtype[Any]) -> DType:
    return _NAMED[numpy.name]


def dtype(like: Any) -> DType:
    """The type for one of ggml's names, a NumPy type or its name, or a `gguf` type."""
    if isinstance(like, DType):
        return like
    if type(like).__name__ == "GGMLQuantizationType":
        like = like.name
    if isinstance(like, str):
        like = like.strip().lower()
        if like in _NAMED:
            return _NAMED[like]
    try:
        if like is not None:
            return _from_numpy(np.dtype(like))
    except (KeyError, TypeError, ValueError, SyntaxError):
        pass
    if isinstance(like, str) and like in _block_types():
        return _block_types()[like]
    names = [known.name for known in (*_PLAIN, *block_types())]
    raise InvalidType(f"unknown type '{like}'; {suggest(str(like), names)}")
