"""Ops that take or give indices."""

from backend.devices.ggml.builder import Built, Call, Operand, builds, spaced_rows, whole_rows
from backend.devices.ggml.context import require
from backend.devices.ggml.library import ffi
from backend.dtypes import F32, I32

ffi.cdef("""
tensor ggml_argmax(context, tensor);
tensor ggml_argsort(context, tensor, int);
tensor ggml_top_k(context, tensor, int);
tensor ggml_argsort_top_k(context, tensor, int);
""")


@builds("ARGMAX")
def _argmax(call: Call, x: Operand) -> Built:
    require(set(x.shape[:-2]) <= {1}, "ggml reduces a matrix's rows")
    require(call.output.dtype is I32, "ggml's result is i32")
    return call.context.argmax(whole_rows(x, F32)), I32


@builds("ARGSORT")
def _argsort(call: Call, x: Operand) -> Built:
    require(call.output.dtype is I32, "ggml's result is i32")
    return call.context.argsort(spaced_rows(x, F32), call.params["descending"]), I32


@builds("TOP_K")
def _top_k(call: Call, x: Operand) -> Built:
    # Until that function came, ggml_top_k was a view of an ARGSORT.
    require(hasattr(call.context.ggml, "ggml_argsort_top_k"), "this ggml has no TOP_K")
    k = call.output.shape[-1]
    require(call.output.dtype is I32, "ggml's result is i32")
    require(0 < k <= x.shape[-1], "k must be from 1 to the length of a row")
    return call.context.top_k(spaced_rows(x, F32), k), I32
