"""ggml's ops on NumPy arrays and in compiled graphs, over interchangeable backends."""

import typing as _typing

from backend import operators as _operators  # noqa: F401
from backend.device import (
    Backend as Backend,
    Frame as Frame,
    Program as Program,
    Refusal as Refusal,
    Run as Run,
)
from backend.dtypes import DType as DType, block_types as block_types, dtype as dtype
from backend.eager import using as using
from backend.errors import (
    BackendError as BackendError,
    InvalidArgument as InvalidArgument,
    InvalidAxis as InvalidAxis,
    InvalidIndex as InvalidIndex,
    InvalidType as InvalidType,
    InvalidValue as InvalidValue,
    MissingArgument as MissingArgument,
    OutOfMemory as OutOfMemory,
    Unavailable as Unavailable,
    UnknownBackend as UnknownBackend,
    Unsupported as Unsupported,
)
from backend.extents import Extent as Extent, Size as Size
from backend.leaves import constant as constant, extent as extent, input as input, state as state
from backend.ops.attention import *
from backend.ops.elementwise import *
from backend.ops.indexing import *
from backend.ops.movement import *
from backend.ops.products import *
from backend.ops.recurrent import *
from backend.ops.reduction import *
from backend.ops.spec import OPS as OPS, reference as reference
from backend.ops.training import *
from backend.ops.window import *
from backend.packed import Packed as Packed
from backend.plan import Plan as Plan, compile as compile
from backend.plugin import load_plugin as load_plugin
from backend.quantized import Quantized as Quantized
from backend.registry import available as available, get as get, register as register
from backend.tensor import Tensor as Tensor
from ggml_sim import __version__ as __version__

if not _typing.TYPE_CHECKING:  # for help(); type checkers read the imports above
    __all__ = [
        "OPS",
        "Frame",
        "Program",
        *(name for name, value in vars().items() if callable(value)),
    ]
