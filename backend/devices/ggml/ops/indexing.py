"""Ops that take or give indices."""

from backend.devices.ggml.builder import Built, Call, Operand, builds, whole_rows
from backend.devices.ggml.context import require
from backend.devices.ggml.library import ffi
from backend.dtypes import F32, I32

ffi.cdef("""
tensor ggml_argmax(context, tensor);
""")


@builds("ARGMAX")
def _argmax(call: Call, x: Operand) -> Built:
    require(set(x.shape[:-2]) <= {1}, "ggml reduces a matrix's rows")
    require(call.output.dtype is I32, "ggml's result is i32")
    return call.context.argmax(whole_rows(x, F32)), I32
