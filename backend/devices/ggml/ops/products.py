"""Matrix products."""

from backend.devices.ggml.builder import Built, Call, Operand, builds, sum_in_f32, whole_rows
from backend.devices.ggml.context import extents, require
from backend.devices.ggml.library import Handle, ffi
from backend.dtypes import F32, FLOATS, I32

ffi.cdef("""
tensor ggml_mul_mat(context, tensor, tensor);
tensor ggml_mul_mat_id(context, tensor, tensor, tensor);
void ggml_mul_mat_set_prec(tensor, int);
""")


def _weights(w: Operand) -> Handle:
    require(w.dtype.is_block or w.dtype in FLOATS, f"ggml does not multiply {w.dtype}")
    return whole_rows(w)


@builds("MUL_MAT")
def _mul_mat(call: Call, w: Operand, x: Operand) -> Built:
    result = call.context.mul_mat(_weights(w), whole_rows(x, *FLOATS))
    return sum_in_f32(call, result, "ggml_mul_mat_set_prec"), F32


@builds("MUL_MAT_ID")
def _mul_mat_id(call: Call, w: Operand, x: Operand, ids: Operand) -> Built:
    call.index_into(ids, extents(w)[2])
    return call.context.mul_mat_id(_weights(w), whole_rows(x, F32), whole_rows(ids, I32)), F32
