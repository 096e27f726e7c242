"""Matrix products."""

import numpy as np

from backend.devices.ggml.builder import (
    Built,
    Call,
    Operand,
    builds,
    release,
    sum_in_f32,
    whole_rows,
)
from backend.devices.ggml.context import extents, require
from backend.devices.ggml.library import Handle, declare, ffi
from backend.dtypes import BF16, F8, F32, FLOATS, I32, WEIGHT_TYPES

declare("""
tensor ggml_mul_mat(context, tensor, tensor);
tensor ggml_mul_mat_id(context, tensor, tensor, tensor);
tensor ggml_mul_mat_ext(context, tensor, tensor, tensor, tensor);
tensor ggml_mul_mat_id_ext(context, tensor, tensor, tensor, tensor, tensor);
bool ggml_needs_scale(int);
tensor ggml_out_prod(context, tensor, tensor);
void ggml_mul_mat_set_hint(tensor, int);
void ggml_mul_mat_set_prec(tensor, int);
""")

_HINT_HADAMARD = 1


def _weights(w: Operand) -> Handle:
    require(w.dtype in (*FLOATS, F8, *WEIGHT_TYPES), f"ggml does not multiply {w.dtype}")
    return whole_rows(w)


def _product(call: Call, w: Operand, *others: Handle) -> Handle:
    """From ggml 1.2, weights of some types must come with a scale."""
    name, weights = call.op.lower(), _weights(w)
    needs_scale = getattr(call.context.ggml, "ggml_needs_scale", None)
    if not needs_scale or not needs_scale(w.dtype.number):
        return getattr(call.context, name)(weights, *others)
    one = call.constant(np.ones(1, np.float32))
    return getattr(call.context, f"{name}_ext")(weights, *others, one.tensor, ffi.NULL)


@builds("MUL_MAT")
def _mul_mat(call: Call, w: Operand, x: Operand) -> Built:
    result = _product(call, w, whole_rows(x, *FLOATS))
    hint = getattr(call.context.ggml, "ggml_mul_mat_set_hint", None)
    # The first releases with the hint transform only f32.
    if hint and call.params.get("hadamard") and (x.dtype is F32 or release(call) >= (1, 0)):
        hint(result, _HINT_HADAMARD)
    return sum_in_f32(call, result, "ggml_mul_mat_set_prec"), F32


@builds("MUL_MAT_ID")
def _mul_mat_id(call: Call, w: Operand, x: Operand, ids: Operand) -> Built:
    call.index_into(ids, extents(w)[2], lowest=-1 if release(call) >= (1, 0) else 0, skips=True)
    types = (F32, BF16) if release(call) >= (1, 2) else (F32,)
    return _product(call, w, whole_rows(x, *types), whole_rows(ids, I32)), F32


@builds("OUT_PROD")
def _out_prod(call: Call, a: Operand, b: Operand) -> Built:
    require(a.dtype is not BF16 and b.dtype is F32, f"ggml takes no {a.dtype} with {b.dtype}")
    return call.context.out_prod(_weights(a), b.tensor), F32
