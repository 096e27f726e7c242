"""Softmax, norms and sums."""

from backend.devices.ggml.builder import Built, Call, Operand, builds, dense, mask_of, whole_rows
from backend.devices.ggml.context import extents
from backend.devices.ggml.library import ffi
from backend.dtypes import F16, F32

ffi.cdef("""
tensor ggml_norm(context, tensor, float);
tensor ggml_rms_norm(context, tensor, float);
tensor ggml_soft_max_ext(context, tensor, tensor, float, float);
void ggml_soft_max_add_sinks(tensor, tensor);
""")


@builds("SOFT_MAX")
def _soft_max(call: Call, x: Operand, mask: Operand | None, sinks: Operand | None) -> Built:
    result = call.context.soft_max_ext(
        dense(x, F32),
        mask_of(mask, extents(x)[1], F16, F32),
        call.params["scale"],
        call.params["max_bias"],
    )
    call.context.ggml.ggml_soft_max_add_sinks(result, dense(sinks))
    return result, F32


@builds("NORM RMS_NORM")
def _norm(call: Call, x: Operand) -> Built:
    return getattr(call.context, call.op.lower())(whole_rows(x, F32), call.params["eps"]), F32
