"""Ops that take or give indices."""

from backend.devices.ggml.builder import Built, Call, Operand, builds, whole_rows
from backend.devices.ggml.context import extents, require
from backend.devices.ggml.library import ffi
from backend.dtypes import F32, FLOATS, I32

ffi.cdef("""
tensor ggml_argmax(context, tensor);
tensor ggml_get_rows(context, tensor, tensor);
""")


@builds("GET_ROWS")
def _get_rows(call: Call, x: Operand, index: Operand) -> Built:
    require(x.dtype.is_block or x.dtype in (*FLOATS, I32), f"ggml gets no rows of {x.dtype}")
    require(index.dtype is I32, f"index is {index.dtype}; ggml takes i32")
    require(extents(x)[2:] == extents(index)[1:3], "ggml does not broadcast x over batches")
    call.index_into(index, extents(x)[1])
    return call.context.get_rows(whole_rows(x), index.tensor), I32 if x.dtype is I32 else F32


@builds("ARGMAX")
def _argmax(call: Call, x: Operand) -> Built:
    require(set(x.shape[:-2]) <= {1}, "ggml reduces a matrix's rows")
    require(call.output.dtype is I32, "ggml's result is i32")
    return call.context.argmax(whole_rows(x, F32)), I32
