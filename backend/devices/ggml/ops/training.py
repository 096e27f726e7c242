"""Gradients, the loss and the optimisers' steps."""

from backend.devices.ggml.builder import (
    Built,
    Call,
    Operand,
    builds,
    dense,
    spaced_rows,
    whole_rows,
)
from backend.devices.ggml.context import extents, require
from backend.devices.ggml.library import Handle, declare, fields
from backend.dtypes import F16, F32, I32

declare("""
tensor ggml_silu_back(context, tensor, tensor);
tensor ggml_sigmoid_back(context, tensor, tensor);
tensor ggml_rms_norm_back(context, tensor, tensor, float);
tensor ggml_soft_max_ext_back(context, tensor, tensor, float, float);
tensor ggml_repeat_back(context, tensor, tensor);
tensor ggml_get_rows_back(context, tensor, tensor, tensor);
tensor ggml_im2col_back(context, tensor, tensor, int64_t *, int, int, int, int, int, int, bool);
tensor ggml_pool_2d_back(context, tensor, tensor, int, int, int, int, int, float, float);
tensor ggml_cross_entropy_loss(context, tensor, tensor);
tensor ggml_cross_entropy_loss_back(context, tensor, tensor, tensor);
tensor ggml_opt_step_adamw(context, tensor, tensor, tensor, tensor, tensor);
tensor ggml_opt_step_sgd(context, tensor, tensor, tensor);
tensor ggml_sleep(context, tensor, int32_t);
""")

_PARAMETER_FLAG = 4


def _shape_only(call: Call, ne: list[int]) -> Handle:
    """An f32 tensor for a constructor that reads nothing but its extents."""
    return call.context.new_tensor_4d(F32.number, *ne)


def _pairs(call: Call, *names: str) -> list[int]:
    """Each setting for the width and then the height, which is ignored where there is none."""
    return [n for name in names for n in (*reversed(call.params[name]), 1)[:2]]


def _copy(call: Call, x: Operand) -> Handle:
    """For the ops that ggml does in place."""
    return call.context.cpy(x.tensor, call.context.new_tensor_4d(x.dtype.number, *extents(x)))


@builds("SILU_BACK SIGMOID_BACK")
def _activation(call: Call, grad: Operand, x: Operand) -> Built:
    sources = (spaced_rows(each, F32, F16) for each in (grad, x))
    return getattr(call.context, call.op.lower())(*sources), grad.dtype


@builds("RMS_NORM_BACK")
def _rms_norm(call: Call, grad: Operand, x: Operand) -> Built:
    return call.context.rms_norm_back(whole_rows(grad, F32), whole_rows(x), call.params["eps"]), F32


@builds("SOFT_MAX_BACK")
def _soft_max(call: Call, grad: Operand, y: Operand) -> Built:
    scale, max_bias = call.params["scale"], call.params["max_bias"]
    return call.context.soft_max_ext_back(dense(grad, F32), dense(y), scale, max_bias), F32


@builds("REPEAT_BACK")
def _repeat(call: Call, grad: Operand) -> Built:
    tile = _shape_only(call, extents(call.output))
    return call.context.repeat_back(whole_rows(grad, F32), tile), F32


@builds("GET_ROWS_BACK")
def _get_rows(call: Call, grad: Operand, index: Operand) -> Built:
    call.index_into(index, call.output.shape[0])
    matrix = _shape_only(call, extents(call.output))
    return call.context.get_rows_back(whole_rows(grad), dense(index, I32), matrix), F32


@builds("IM2COL_BACK")
def _im2col(call: Call, grad: Operand) -> Built:
    require(all(call.output.shape), "ggml's kernels do not take empty operands")
    kernel = _shape_only(call, [*_pairs(call, "kernel_size"), 1, 1])
    window = _pairs(call, "stride", "padding", "dilation")
    planar = len(call.output.shape) == 4
    return call.context.im2col_back(dense(grad), kernel, extents(call.output), *window, planar), F32


@builds("POOL_2D_BACK")
def _pool(call: Call, grad: Operand, x: Operand) -> Built:
    require(max(call.params["padding"]) <= 1 << 24, "ggml takes the padding as a float")
    window = _pairs(call, "kernel_size", "stride", "padding")
    return call.context.pool_2d_back(dense(grad), dense(x), call.params["average"], *window), F32


@builds("CROSS_ENTROPY_LOSS")
def _loss(call: Call, logits: Operand, labels: Operand) -> Built:
    return call.context.cross_entropy_loss(spaced_rows(logits, F32), spaced_rows(labels)), F32


@builds("CROSS_ENTROPY_LOSS_BACK")
def _loss_gradient(call: Call, *sources: Operand) -> Built:
    return call.context.cross_entropy_loss_back(*(dense(x, F32) for x in sources)), F32


@builds("OPT_STEP_SGD OPT_STEP_ADAMW")
def _step(call: Call, w: Operand, grad: Operand, *rest: Operand) -> list[Built]:
    weights, *moments = (_copy(call, x) for x in (w, *rest[:-1]))
    fields(weights).flags |= _PARAMETER_FLAG  # ggml_set_param takes only a leaf
    step = getattr(call.context, call.op.lower())(weights, dense(grad), *moments, dense(rest[-1]))
    return [(result, F32) for result in (step, *moments)]


@builds("SLEEP")
def _sleep(call: Call, x: Operand) -> Built:
    return call.context.sleep(x.tensor, call.params["microseconds"]), x.dtype
