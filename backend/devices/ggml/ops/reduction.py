"""Softmax, norms and sums."""

from backend.devices.ggml.builder import (
    Built,
    Call,
    Operand,
    builds,
    dense,
    late_types,
    mask_of,
    release,
    whole_rows,
)
from backend.devices.ggml.context import extents, require
from backend.devices.ggml.library import Handle, declare
from backend.dtypes import BF16, F16, F32, I32, I64
from backend.ops.reduction.family import ROWS

declare("""
tensor ggml_norm(context, tensor, float);
tensor ggml_rms_norm(context, tensor, float);
tensor ggml_l2_norm(context, tensor, float);
tensor ggml_group_norm(context, tensor, int, float);
tensor ggml_cumsum(context, tensor);
tensor ggml_count_equal(context, tensor, tensor);
tensor ggml_soft_max_ext(context, tensor, tensor, float, float);
void ggml_soft_max_add_sinks(tensor, tensor);
""")
declare("".join(f"tensor ggml_{op.lower()}(context, tensor);" for op in ROWS))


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


def _any_rows(call: Call, x: Operand, since: tuple[int, int]) -> Handle:
    """An f32 operand, whose rows must be contiguous in releases before `since`."""
    return x.tensor if x.dtype is F32 and release(call) >= since else whole_rows(x, F32)


@builds("NORM L2_NORM")
def _norm(call: Call, x: Operand) -> Built:
    source = _any_rows(call, x, since=(0, 21))
    return getattr(call.context, call.op.lower())(source, call.params["eps"]), F32


@builds("RMS_NORM")
def _rms_norm(call: Call, x: Operand) -> Built:
    types = F32, *late_types(call, BF16)
    return call.context.rms_norm(whole_rows(x, *types), call.params["eps"]), x.dtype


@builds("GROUP_NORM")
def _group_norm(call: Call, x: Operand) -> Built:
    groups = min(call.params["num_groups"], extents(x)[2])  # the others would be empty
    return call.context.group_norm(whole_rows(x, F32), groups, call.params["eps"]), F32


@builds(" ".join(ROWS))
def _reduction(call: Call, x: Operand) -> Built:
    build = getattr(call.context, call.op.lower())
    if ROWS[call.op].whole:
        return build(_any_rows(call, x, since=(1, 0))), F32
    require(not call.params["more_axes"], "ggml folds only the last axis")
    return build(whole_rows(x, F32)), F32


@builds("CUMSUM")
def _cumsum(call: Call, x: Operand) -> Built:
    require(not call.params["dim"], "ggml sums only along the last axis")
    return call.context.cumsum(whole_rows(x, F32)), F32


@builds("COUNT_EQUAL")
def _count_equal(call: Call, a: Operand, b: Operand) -> Built:
    require(extents(a)[2:] == [1, 1], "ggml's CPU kernel reads outside operands of over two axes")
    return call.context.count_equal(whole_rows(a, I32), whole_rows(b, I32)), I64
