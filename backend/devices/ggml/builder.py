"""What the builders in `ops/` are given, and the conditions that many of them share."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from backend import arrays, views
from backend.devices.ggml.context import Context, extents, is_dense, require
from backend.devices.ggml.library import Handle, ffi, text
from backend.dtypes import CACHE_TYPES, DType
from backend.quantized import Array
from backend.views import Shape

_PRECISION_F32 = 10
CPY_TARGETS = tuple(each.name for each in CACHE_TYPES)


class Operand(NamedTuple):
    name: str
    dtype: DType
    shape: Shape
    strides: Shape
    tensor: Handle
    is_spent: bool = False  # nothing reads it after this node, which may therefore write to it


class Call(NamedTuple):
    op: str
    params: Mapping[str, Any]
    context: Context
    outputs: tuple[arrays.Layout, ...]
    # Makes an output a tensor, for an op that writes through one: the first, or that at a position.
    destination: Callable[..., Operand]
    # Makes an array one more operand.
    constant: Callable[[Array], Operand]
    # `index_into(index, count, lowest=0, skips=False)` has a source's values checked before each
    # run. With `skips`, a -1 that is out of range is unsupported, not wrong.
    index_into: Callable[..., None]

    @property
    def output(self) -> arrays.Layout:
        return self.outputs[0]


# A result, and its type; None if it is in the output already.
Built = tuple[Handle, DType | None]
# Takes a Call, then an Operand or None for each source. An op with several outputs gives a list.
Builder = TypeVar("Builder", bound=Callable[..., Built | list[Built]])

BUILDERS: dict[str, Callable[..., Built | list[Built]]] = {}
REPEATED: dict[str, tuple[str, ...]] = {}


def builds(ops: str, repeats: tuple[str, ...] = ()) -> Callable[[Builder], Builder]:
    """Makes a function the builder of `ops`, which are names with spaces between them.

    `repeats` are the sources that ggml repeats by itself; their broadcast axes come with size 1."""

    def register(builder: Builder) -> Builder:
        BUILDERS.update(dict.fromkeys(ops.split(), builder))
        if repeats:
            REPEATED.update(dict.fromkeys(ops.split(), repeats))
        return builder

    return register


def whole_rows(x: Operand, *types: DType) -> Handle:
    """The tensor of an operand that must have contiguous rows and, if any are given, a type."""
    require(not types or x.dtype in types, f"{x.name} is {x.dtype}; ggml takes {list(types)}")
    adjacent = extents(x)[0] == x.dtype.block or x.strides[-1] == x.dtype.size
    require(adjacent, f"ggml needs the rows of {x.name} contiguous")
    return x.tensor


def dense(x: Operand | None, *types: DType) -> Handle:
    if x is None:
        return ffi.NULL
    require(is_dense(x), f"ggml needs {x.name} contiguous")
    return whole_rows(x, *types)


def spaced_rows(x: Operand, *types: DType) -> Handle:
    """For kernels that find row `i` at `i` times one stride."""
    outer = views.reshaped_strides(x, (int(np.prod(x.shape[:-1])), extents(x)[0]))
    require(outer is not None, f"ggml needs the rows of {x.name} evenly spaced")
    return whole_rows(x, *types)


def release(call: Call) -> tuple[int, ...]:
    """ggml's version, for a change in a kernel that no function gives away."""
    return tuple(map(int, re.findall(r"\d+", text(call.context.ggml.ggml_version()))[:3]))


def late_types(call: Call, *types: DType) -> tuple[DType, ...]:
    """These types, or none, for an op whose kernels for them came just after the release of 1.0.0.
    Later copies of ggml still bear that number, so they are told by a function that came next."""
    return types if hasattr(call.context.ggml, "ggml_sigmoid_back") else ()


def sum_in_f32(call: Call, result: Handle, older_setter: str) -> Handle:
    ggml = call.context.ggml
    setter = getattr(ggml, "ggml_prec_set_acc", None) or getattr(ggml, older_setter)
    setter(result, _PRECISION_F32)
    return result


def mask_of(mask: Operand | None, rows: int, *types: DType) -> Handle:
    require(mask is None or extents(mask)[1] >= rows, "ggml's masks have a row for each query")
    return dense(mask, *types)
