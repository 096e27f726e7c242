"""Ops that work element by element."""

from backend.devices.ggml.builder import (
    Built,
    Call,
    Operand,
    builds,
    dense,
    spaced_rows,
    whole_rows,
)
from backend.devices.ggml.context import require
from backend.devices.ggml.library import ffi
from backend.dtypes import F16, F32, FLOATS

ffi.cdef("""
tensor ggml_add(context, tensor, tensor);
tensor ggml_sub(context, tensor, tensor);
tensor ggml_mul(context, tensor, tensor);
tensor ggml_div(context, tensor, tensor);
tensor ggml_scale_bias(context, tensor, float, float);
tensor ggml_silu(context, tensor);
tensor ggml_gelu(context, tensor);
tensor ggml_swiglu_split(context, tensor, tensor);
tensor ggml_geglu_split(context, tensor, tensor);
""")


@builds("ADD SUB MUL DIV", repeats=("b",))
def _binary(call: Call, a: Operand, b: Operand) -> Built:
    require(b.dtype in (a.dtype, F32), f"ggml does not combine {a.dtype} with {b.dtype}")
    require(call.output.dtype is a.dtype, "ggml's result has the type of a")
    return getattr(call.context, call.op.lower())(whole_rows(a, *FLOATS), whole_rows(b)), a.dtype


@builds("SCALE")
def _scale(call: Call, x: Operand) -> Built:
    return call.context.scale_bias(dense(x, F32), call.params["scale"], call.params["bias"]), F32


@builds("SILU GELU")
def _activation(call: Call, x: Operand) -> Built:
    return getattr(call.context, call.op.lower())(spaced_rows(x, F32, F16)), x.dtype


@builds("SWIGLU GEGLU")
def _gated(call: Call, gate: Operand, up: Operand) -> Built:
    build = getattr(call.context, f"{call.op.lower()}_split")
    return build(spaced_rows(gate, F32, F16), spaced_rows(up, gate.dtype)), gate.dtype
