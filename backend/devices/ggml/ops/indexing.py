"""Ops that take or give indices."""

from backend.devices.ggml.builder import (
    Built,
    Call,
    Operand,
    builds,
    spaced_rows,
    whole_rows,
)
from backend.devices.ggml.context import extents, require
from backend.devices.ggml.library import declare
from backend.dtypes import F8, F32, FLOATS, I32, WEIGHT_TYPES

declare("""
tensor ggml_get_rows(context, tensor, tensor);
tensor ggml_argmax(context, tensor);
tensor ggml_argsort(context, tensor, int);
tensor ggml_top_k(context, tensor, int);
tensor ggml_argsort_top_k(context, tensor, int);
""")


def _require_i32(call: Call) -> None:
    require(call.output.dtype is I32, "ggml's result is i32")


@builds("ARGMAX")
def _argmax(call: Call, x: Operand) -> Built:
    require(set(x.shape[:-2]) <= {1}, "ggml reduces a matrix's rows")
    _require_i32(call)
    return call.context.argmax(whole_rows(x, F32)), I32


@builds("ARGSORT")
def _argsort(call: Call, x: Operand) -> Built:
    _require_i32(call)
    return call.context.argsort(spaced_rows(x, F32), call.params["descending"]), I32


@builds("TOP_K")
def _top_k(call: Call, x: Operand) -> Built:
    # Until that function came, ggml_top_k was a view of an ARGSORT.
    require(hasattr(call.context.ggml, "ggml_argsort_top_k"), "this ggml has no TOP_K")
    k = call.output.shape[-1]
    _require_i32(call)
    require(0 < k <= x.shape[-1], "k must be from 1 to the length of a row")
    return call.context.top_k(spaced_rows(x, F32), k), I32


@builds("GET_ROWS")
def _get_rows(call: Call, x: Operand, index: Operand) -> Built:
    require(x.dtype in (*FLOATS, F8, I32, *WEIGHT_TYPES), f"ggml gets no rows of {x.dtype}")
    require(index.dtype is I32, f"index is {index.dtype}; ggml takes i32")
    require(extents(x)[2:] == extents(index)[1:3], "ggml does not broadcast x over batches")
    call.index_into(index, extents(x)[1])
    return call.context.get_rows(whole_rows(x), index.tensor), I32 if x.dtype is I32 else F32
