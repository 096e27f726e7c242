"""ggml's ops on NumPy arrays and in compiled graphs, over interchangeable backends."""

from backend.device import Backend, Frame, Program, Refusal, Run
from backend.dtypes import DType, block_types, dtype
from backend.eager import using
from backend.errors import (
    BackendError,
    InvalidArgument,
    InvalidAxis,
    InvalidIndex,
    InvalidType,
    InvalidValue,
    MissingArgument,
    OutOfMemory,
    Unavailable,
    UnknownBackend,
    Unsupported,
)
from backend.leaves import constant, extent, input, state
from backend.ops.soft_max import soft_max
from backend.ops.spec import OPS, reference
from backend.plan import Plan, compile
from backend.quantized import Packed, Quantized
from backend.registry import available, get, register
from backend.tensor import Tensor
from backend.views import Extent

__all__ = [
    "OPS",
    "Backend",
    "BackendError",
    "DType",
    "Extent",
    "Frame",
    "InvalidArgument",
    "InvalidAxis",
    "InvalidIndex",
    "InvalidType",
    "InvalidValue",
    "MissingArgument",
    "OutOfMemory",
    "Packed",
    "Plan",
    "Program",
    "Quantized",
    "Refusal",
    "Run",
    "Tensor",
    "Unavailable",
    "UnknownBackend",
    "Unsupported",
    "available",
    "block_types",
    "compile",
    "constant",
    "dtype",
    "extent",
    "get",
    "input",
    "reference",
    "register",
    "soft_max",
    "state",
    "using",
]
