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
from backend.ops.activation import geglu, gelu, silu, swiglu
from backend.ops.argmax import argmax
from backend.ops.attention import flash_attn_ext
from backend.ops.copy import cast, quantize, set_rows
from backend.ops.elementwise import add, div, mul, scale, sub
from backend.ops.gather import gather, get_rows
from backend.ops.matmul import CubeTile, matmul, mul_mat, mul_mat_id, pack
from backend.ops.norm import norm, rms_norm
from backend.ops.rope import rope
from backend.ops.scatter_max import scatter_max
from backend.ops.soft_max import soft_max
from backend.ops.spec import OPS, reference
from backend.plan import Plan, compile
from backend.plugin import load_plugin
from backend.quantized import Packed, Quantized
from backend.registry import available, get, register
from backend.tensor import Tensor
from backend.views import Extent

__all__ = [
    "OPS",
    "Backend",
    "BackendError",
    "CubeTile",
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
    "add",
    "argmax",
    "available",
    "block_types",
    "cast",
    "compile",
    "constant",
    "div",
    "dtype",
    "extent",
    "flash_attn_ext",
    "gather",
    "geglu",
    "gelu",
    "get",
    "get_rows",
    "input",
    "load_plugin",
    "matmul",
    "mul",
    "mul_mat",
    "mul_mat_id",
    "norm",
    "pack",
    "quantize",
    "reference",
    "register",
    "rms_norm",
    "rope",
    "scale",
    "scatter_max",
    "set_rows",
    "silu",
    "soft_max",
    "state",
    "sub",
    "swiglu",
    "using",
]
