"""Ops over sliding windows: convolutions, pooling and resizing."""

import math

import numpy as np

from backend import arrays
from backend.devices.ggml.builder import Built, Call, Operand, builds, dense, release, whole_rows
from backend.devices.ggml.context import extents, is_dense, require
from backend.devices.ggml.library import Handle, declare
from backend.dtypes import F16, F32, DType

declare("""
tensor ggml_im2col(context, tensor, tensor, int, int, int, int, int, int, bool, int);
tensor ggml_im2col_3d(context, tensor, tensor, int64_t, int, int, int, int, int, int, int, int, int,
                      int);
tensor ggml_col2im_1d(context, tensor, int, int, int);
tensor ggml_conv_2d_direct(context, tensor, tensor, int, int, int, int, int, int);
tensor ggml_conv_2d_dw_direct(context, tensor, tensor, int, int, int, int, int, int);
tensor ggml_conv_3d_direct(context, tensor, tensor, int, int, int, int, int, int, int, int, int,
                           int, int, int);
tensor ggml_conv_transpose_1d(context, tensor, tensor, int, int, int);
tensor ggml_conv_transpose_2d_p0(context, tensor, tensor, int);
tensor ggml_pool_1d(context, tensor, int, int, int, int);
tensor ggml_pool_2d(context, tensor, int, int, int, int, int, float, float);
tensor ggml_interpolate(context, tensor, int64_t, int64_t, int64_t, int64_t, uint32_t);
""")

_PATCH_BYTES = 1 << 24  # the CPU backend's room for the patches of a convolution
_EXACT_IN_F32 = 1 << 24
_ALIGN_CORNERS, _ANTIALIAS = 1 << 8, 1 << 9


def _sliding(call: Call, axes: int) -> list[int]:
    values = (call.params[name] for name in ("stride", "padding", "dilation"))
    return [n for given in values for n in (*given, *[0] * (axes - len(given)))]


def _is_dense_as(x: Operand, order: tuple[int, ...]) -> bool:
    """Whether these axes of `x`, in this order, are contiguous."""
    shape, strides = (tuple(values[axis] for axis in order) for values in (x.shape, x.strides))
    return is_dense(arrays.Layout(x.dtype, shape, strides))


def _column_operands(call: Call, x: Operand, halves: bool) -> tuple[Handle, Handle, DType]:
    """ggml takes the window's shape from a tensor of filters, which it does not read."""
    dtype = call.output.dtype
    require(dtype in (F32, F16), f"ggml makes no columns of {dtype}")
    shape = (call.params.get("channels", x.shape[1]), *call.params["kernel"][::-1])
    filters = call.constant(np.zeros(shape, dtype.numpy))
    return filters.tensor, whole_rows(x, F32, *[F16] * (halves and dtype is F16)), dtype


@builds("IM2COL")
def _im2col(call: Call, x: Operand) -> Built:
    require(_is_dense_as(x, tuple(range(2, len(x.shape)))), "ggml needs each channel contiguous")
    require(max(x.strides) < 1 << 31, "ggml's strides between channels are 32-bit")
    filters, image, dtype = _column_operands(call, x, release(call) >= (0, 10))
    sliding, is_2d = _sliding(call, 2), len(x.shape) == 4
    return call.context.im2col(filters, image, *sliding, is_2d, dtype.number), dtype


@builds("IM2COL_3D")
def _im2col_3d(call: Call, x: Operand) -> Built:
    filters, image, dtype = _column_operands(call, x, False)
    params = call.params["channels"], *_sliding(call, 3), dtype.number
    return call.context.im2col_3d(filters, image, *params), dtype


@builds("COL2IM_1D")
def _col2im(call: Call, x: Operand) -> Built:
    p = call.params
    return call.context.col2im_1d(dense(x), *p["stride"], p["channels"], *p["padding"]), x.dtype


@builds("CONV_2D CONV_3D")
def _conv(call: Call, weight: Operand, x: Operand) -> Built:
    require(x.dtype is F32 and weight.dtype in (F32, F16), "ggml convolves f32 with f32 or f16")
    channels = call.params.get("channels")
    filters = weight.shape[0] // (channels or 1)
    patch = math.prod(weight.shape) // filters + filters
    require(4 * patch <= _PATCH_BYTES, "ggml has no room for a patch this large")
    if channels:
        counts = channels, x.shape[0] // channels, filters
        return call.context.conv_3d_direct(
            dense(weight), x.tensor, *_sliding(call, 3), *counts
        ), F32
    # In later releases the CPU backend itself declines the layouts that it cannot read.
    kernel = weight.tensor if release(call) >= (0, 21) else dense(weight)
    return call.context.conv_2d_direct(kernel, x.tensor, *_sliding(call, 2)), F32


@builds("CONV_2D_DW")
def _conv_dw(call: Call, weight: Operand, x: Operand) -> Built:
    """Either both operands are contiguous, or both have their channels innermost."""
    types = (F32, F16) if release(call) >= (0, 16) else (F32,)
    require(x.dtype is F32 and weight.dtype in types, f"ggml convolves f32 with {list(types)}")
    if is_dense(x):
        kernel = dense(weight)
    else:
        innermost = _is_dense_as(x, (0, 2, 3, 1)) and _is_dense_as(weight, (1, 2, 3, 0))
        require(innermost and min(x.shape[1:]) > 1, "ggml needs the channels last, or first")
        # The kernel also looks at the stride of the axis that has one element.
        width, height, _, channels = extents(weight)
        step, stored = channels * weight.dtype.size, call.context.permute(weight.tensor, 2, 3, 1, 0)
        view = call.context.view_4d(stored, channels, 1, width, height, step, step, step * width, 0)
        kernel = call.context.permute(view, 3, 2, 0, 1)
    return call.context.conv_2d_dw_direct(kernel, x.tensor, *_sliding(call, 2)), F32


@builds("CONV_TRANSPOSE_1D CONV_TRANSPOSE_2D")
def _conv_transpose(call: Call, weight: Operand, x: Operand) -> Built:
    stride, *others = call.params["stride"]
    require(not any(call.params["padding"]), "ggml's transposed convolutions have no padding")
    require(x.shape[0] == 1 or (others and release(call) >= (1, 0)), "ggml takes one image")
    if not others:
        operands = whole_rows(weight, F32, F16), whole_rows(x, F32)
        return call.context.conv_transpose_1d(*operands, stride, 0, 1), F32
    require(others == [stride], "ggml has one stride for both axes")
    types = (F32, F16) if release(call) >= (0, 10) else (F16,)
    return call.context.conv_transpose_2d_p0(dense(weight, *types), whole_rows(x, F32), stride), F32


@builds("POOL_1D POOL_2D")
def _pool(call: Call, x: Operand) -> Built:
    p, is_2d = call.params, call.op == "POOL_2D"
    padded = any(p["padding"])
    counts = not (p["average"] and padded) or p["count_padding"] == is_2d
    require(counts, "ggml's averages count the padding over two axes, and not over one")
    tiles = p["kernel"] == p["stride"] and not padded and not x.shape[-1] % p["kernel"][0]
    old = release(call) < (0, 10) and not is_2d
    require(tiles or not old, "this ggml's windows must tile a row")
    reach = max(x.shape[-len(p["padding"]) :]) + 2 * max(p["padding"])
    require(reach < _EXACT_IN_F32, "ggml works out the result's size in f32")
    build = call.context.pool_2d if is_2d else call.context.pool_1d
    return build(dense(x, F32, F16), p["average"], *p["kernel"], *p["stride"], *p["padding"]), F32


@builds("UPSCALE")
def _upscale(call: Call, x: Operand) -> Built:
    p, sizes = call.params, extents(call.output)
    require(x.dtype is F32, "ggml resizes f32")
    require(0 < min(sizes) <= max(*sizes, *x.shape) < _EXACT_IN_F32, "ggml's positions are f32")
    newer = (
        p["mode"] == 2
        or p["antialias"]
        or (p["align_corners"] and 1 in (*sizes[:2], *extents(x)[:2]))
    )
    require(release(call) >= (0, 10) or not newer, "this ggml lacks the mode")
    mode = p["mode"] | _ALIGN_CORNERS * p["align_corners"] | _ANTIALIAS * p["antialias"]
    return call.context.interpolate(x.tensor, *sizes, mode), F32
