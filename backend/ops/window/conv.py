"""Convolutions, as PyTorch's: the filters are not flipped. A node's sources are weight, then x."""

from typing import Any

import numpy as np

from backend.dtypes import F32, FLOATS, DType
from backend.eager import call
from backend.ops import checks
from backend.ops.elementwise import add
from backend.ops.movement.copy import cast
from backend.ops.spec import Op
from backend.ops.values import float64
from backend.ops.window.sliding import (
    Sizes,
    Sliding,
    folded,
    image_sizes,
    require_positions,
    result,
    unfolded,
)
from backend.quantized import Array
from backend.tensor import Tensor
from backend.typing import In, Out, T
from backend.views import Shape


def conv_1d(
    x: In[T],
    weight: In[T],
    bias: In[T] | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    *,
    out: Out[T] = None,
) -> T:
    """`x (N, C, L)` and `weight (O, C, K)` give `(N, O, L')`, as a `conv_2d` of height 1."""
    return call(_build, (x, weight, bias), (CONV_2D, (1, stride, padding, dilation)), out)


def conv_2d(
    x: In[T],
    weight: In[T],
    bias: In[T] | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    *,
    out: Out[T] = None,
) -> T:
    """Slides filters over images, as `torch.nn.functional.conv2d` with one group.

    Parameters
    ----------
    x
        `(N, C, H, W)` in f32, f16 or bf16. Only `N` may be a run-time extent.
    weight
        `(O, C, KH, KW)` in any of those types. Products and sums are in f32.
    bias
        `(O,)`, which an ADD node adds to the f32 sums.
    stride, padding, dilation
        One number, or one for each axis of the window. The padding is zeros, at both ends.
    out
        Where to write the result. It may have any of the three types; the default is that of `x`.

    Returns
    -------
    `(N, O, H', W')`, where `H'` is `(H + 2 * padding - dilation * (KH - 1) - 1) // stride + 1`.
    As in ggml, a window that overhangs the padded image by less than a stride still gives one
    element, with more zeros; PyTorch refuses it. A larger one is refused.
    """
    return call(_build, (x, weight, bias), (CONV_2D, (2, stride, padding, dilation)), out)


def conv_3d(
    x: In[T],
    weight: In[T],
    bias: In[T] | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    *,
    out: Out[T] = None,
) -> T:
    """`x (N, C, D, H, W)` and `weight (O, C, KD, KH, KW)` give `(N, O, D', H', W')`.

    See `conv_2d`. Every size is fixed.
    """
    return call(_build, (x, weight, bias), (CONV_3D, (3, stride, padding, dilation)), out)


def conv_2d_dw(
    x: In[T],
    weight: In[T],
    bias: In[T] | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    *,
    out: Out[T] = None,
) -> T:
    """A depthwise convolution: `weight (C, 1, KH, KW)` has one filter for each channel of `x`.

    It is PyTorch's `conv2d` with `groups=C`. See `conv_2d`.
    """
    return call(_build, (x, weight, bias), (CONV_2D_DW, (2, stride, padding, dilation)), out)


def conv_transpose_1d(
    x: In[T],
    weight: In[T],
    bias: In[T] | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    *,
    out: Out[T] = None,
) -> T:
    """`x (N, C, L)` and `weight (C, O, K)` give `(N, O, L')`. See `conv_transpose_2d`."""
    return call(_build, (x, weight, bias), (CONV_TRANSPOSE_1D, (1, stride, padding)), out)


def conv_transpose_2d(
    x: In[T],
    weight: In[T],
    bias: In[T] | None = None,
    stride: Sizes = 1,
    padding: Sizes = 0,
    *,
    out: Out[T] = None,
) -> T:
    """Adds up a scaled filter for each element of `x`, as PyTorch's `conv_transpose2d`.

    `x (N, C, H, W)` and `weight (C, O, KH, KW)` give `(N, O, H', W')`, where `H'` is
    `(H - 1) * stride + KH - 2 * padding`. The arguments are otherwise those of `conv_2d`.
    """
    return call(_build, (x, weight, bias), (CONV_TRANSPOSE_2D, (2, stride, padding)), out)


def _build(
    x: Tensor, weight: Tensor, bias: Tensor | None, op: Op, sliding: tuple[Any, ...], out: Any
) -> Tensor:
    window = Sliding.given(*sliding)
    image, kernel = image_sizes("x", x, window.axes), image_sizes("weight", weight, window.axes)
    (channels,), (filters, inputs) = checks.fixed("x", x, 1), checks.fixed("weight", weight, 0, 1)
    transposed = op in _TRANSPOSED
    if transposed:
        filters, inputs = inputs, filters
    fits = (filters, inputs) == (channels, 1) if op is CONV_2D_DW else inputs == channels
    checks.shape_rule("weight", weight, fits, f"it does not fit the {channels} channels of x")
    sizes = (window.transposed_sizes if transposed else window.positions)(image, kernel)
    shape = (x.shape[0], filters, *require_positions(x, sizes, kernel))
    if out is not None:
        checks.has_shape("out", out, shape, FLOATS)
    if bias is None:
        return _node(x, weight, op, window, shape, x.dtype, out)
    checks.has_shape("bias", bias, (filters,), FLOATS)
    # The sums stay in f32 until the bias is in, so that a narrow result is rounded once.
    sums = _node(x, weight, op, window, shape, F32, None)
    column = bias[(..., *[None] * window.axes)]
    if checks.out_type(out, x.dtype) is F32:
        return add(sums, column, out=out)
    return cast(add(sums, column), checks.out_type(out, x.dtype), out=out)


def _node(
    x: Tensor, weight: Tensor, op: Op, window: Sliding, shape: Shape, dtype: DType, out: Any
) -> Tensor:
    """The convolution alone, of `dtype` unless there is an `out`."""
    if op is CONV_2D and window.axes == 1:
        flat = Sliding((1, *window.stride), (0, *window.padding), (1, *window.dilation))
        x, weight, out = x[:, :, None], weight[:, :, None], out and out[:, :, None]
        return _node(x, weight, op, flat, (*shape[:2], 1, shape[2]), dtype, out)[:, :, 0]
    if op is CONV_3D:
        sources = folded("weight", weight), folded("x", x)
        checks.shape_rule("x", x, x.shape[1] > 0, "it must have a channel")
        return result(op, sources, shape, out, dtype, **window.params(), channels=x.shape[1])
    params = window.params(dilates=op not in _TRANSPOSED)
    return result(op, (weight, x), shape, out, dtype, **params)


def _reference(node: Tensor, weight: Array, x: Array) -> Array:
    window, weight, x = Sliding.of(node.params), float64(weight), float64(x)
    if node.op == "CONV_3D":
        weight, x = (unfolded(a, node.params["channels"]) for a in (weight, x))
    sizes, kernel = node.shape[-window.axes :], weight.shape[2:]
    transposed = "TRANSPOSE" in node.op
    y = np.zeros((len(x), weight.shape[transposed], *sizes))
    image, positions = (sizes, x.shape[2:]) if transposed else (x.shape[2:], sizes)
    for tap, at, met in window.taps(image, positions, kernel):
        source, target = (x[at], y[met]) if transposed else (x[met], y[at])
        if node.op == "CONV_2D_DW":
            target += weight[tap][..., None] * source
        elif target.size:
            matrix = np.ascontiguousarray(weight[tap].T if transposed else weight[tap])
            columns = np.ascontiguousarray(source).reshape(*source.shape[:2], target[0, 0].size)
            target += (matrix @ columns).reshape(target.shape)
    return y.reshape(node.shape)


CONV_2D, CONV_3D, CONV_2D_DW, CONV_TRANSPOSE_1D, CONV_TRANSPOSE_2D = (
    Op(f"CONV_{kind}", ("weight", "x"), _reference)
    for kind in ("2D", "3D", "2D_DW", "TRANSPOSE_1D", "TRANSPOSE_2D")
)
_TRANSPOSED = CONV_TRANSPOSE_1D, CONV_TRANSPOSE_2D
