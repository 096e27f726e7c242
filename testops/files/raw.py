"""Arrays as raw files: little-endian and row-major, with block types as GGUF stores them."""

import math
from pathlib import Path

import numpy as np

import backend
from testops.errors import UsageError
from testops.spec.values import Value


def byte_shape(type: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    dtype = backend.dtype(type)
    *outer, columns = shape or (1,)
    return (*outer, columns // dtype.block * dtype.size)


def read_array(path: Path, type: str, shape: tuple[int, ...]) -> Value:
    dtype, in_bytes = backend.dtype(type), byte_shape(type, shape)
    wanted = math.prod(in_bytes)
    with path.open("rb") as file:
        data = np.empty(wanted + 1, np.uint8)
        data = data[: file.readinto(data.data)]
    if data.size != wanted:
        found = data.size if data.size < wanted else max(path.stat().st_size, data.size)
        raise UsageError(f"{path} has {found} bytes; {type}{list(shape)} takes {wanted}")
    if dtype.is_block:
        return backend.Quantized(data.reshape(in_bytes), dtype)
    return data.view(dtype.numpy).reshape(shape)
