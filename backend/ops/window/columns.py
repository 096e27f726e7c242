"""IM2COL, IM2COL_3D and COL2IM_1D: between images and a row for each window."""

import math
from typing import Any

import numpy as np

from backend.dtypes import FLOATS
from backend.eager import call
from backend.errors import InvalidValue
from backend.ops import checks
from backend.ops.layout import dense_rows
from backend.ops.spec import Op
from backend.ops.values import float64
from backend.ops.window.sliding import (
    Sizes,
    Sliding,
    folded,
    image_sizes,
    per_axis,
    require_positions,
    result,
    unfolded,
)
from backend.quantized import Array
from backend.tensor import Tensor
from backend.typing import In, Out, T


def im2col(
    x: In[T],
    kernel_size: Sizes,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    *,
    out: Out[T] = None,
) -> T:
    """Lays each window of an image out as a row, so that a convolution is a matrix product.

    Parameters
    ----------
    x
        `(N, C, ...)` in f32, f16 or bf16, with one, two or three more axes for the window.
    kernel_size, stride, padding, dilation
        One number, or one for each of those axes, as for `conv_2d`.
    out
        Where to write the result. It may have any of the three types; the default is that of `x`.

    Returns
    -------
    `(N, ..., C * K)`, with the window's positions in the middle. A row holds the `K` elements of
    the window for one channel after another. PyTorch's `unfold` gives the transpose.
    """
    return call(_build_im2col, (x,), (kernel_size, stride, padding, dilation), out)


def col2im_1d(
    x: In[T], channels: int, stride: int = 1, padding: int = 0, *, out: Out[T] = None
) -> T:
    """Adds rows back into the windows of a signal: the transpose of a 1-D `im2col`.

    Parameters
    ----------
    x
        `(T, channels * K)` in f32, f16 or bf16: a row for each position of the window.
    channels
        It divides the length of a row.
    stride, padding
        The distance between windows, and how much to cut from both ends.
    out
        Where to write the result. It may have any of the three types; the default is that of `x`.

    Returns
    -------
    `(channels, (T - 1) * stride + K - 2 * padding)`, which must leave an element.
    """
    return call(_build_col2im, (x,), (channels, stride, padding), out)


def _build_im2col(
    x: Tensor, kernel: Any, stride: Any, padding: Any, dilation: Any, out: Any
) -> Tensor:
    checks.operand("x", x, FLOATS, (3, 5))
    window = Sliding.given(x.ndim - 2, stride, padding, dilation)
    kernel = per_axis("kernel_size", kernel, window.axes)
    sizes = require_positions(x, window.positions(image_sizes("x", x, window.axes), kernel), kernel)
    (channels,) = checks.fixed("x", x, 1)
    shape = (x.shape[0], *sizes, channels * math.prod(kernel))
    params = {**window.params(), "kernel": kernel[::-1]}
    if window.axes < 3:
        return result(IM2COL, (x,), shape, out, **params)
    checks.shape_rule("x", x, channels > 0, "it must have a channel")
    return result(IM2COL_3D, (folded("x", x),), shape, out, **params, channels=channels)


def _build_col2im(x: Tensor, channels: Any, stride: Any, padding: Any, out: Any) -> Tensor:
    channels, window = checks.count("channels", channels, 1), Sliding.given(1, stride, padding)
    positions, length = image_sizes("x", x, 2, (2, 2))
    if length % channels or not length:
        raise InvalidValue(f"channels is {channels}; it must divide the {length} in a row of x")
    kernel = (length // channels,)
    sizes = require_positions(x, window.transposed_sizes((positions,), kernel), kernel)
    params = window.params(dilates=False)
    return result(COL2IM_1D, dense_rows(x), (channels, *sizes), out, **params, channels=channels)


def _im2col_reference(node: Tensor, x: Array) -> Array:
    window, kernel, x = Sliding.of(node.params), node.params["kernel"][::-1], float64(x)
    if node.op == "IM2COL_3D":
        x = unfolded(x, node.params["channels"])
    positions = window.positions(x.shape[2:], kernel)
    patches = np.zeros((*kernel, *x.shape[:2], *positions))
    for tap, at, met in window.taps(x.shape[2:], positions, kernel):
        patches[tap[1:]][at] = x[met]
    taps = patches.reshape(math.prod(kernel), *x.shape[:2], math.prod(positions))
    return taps.transpose(1, 3, 2, 0).reshape(node.shape)


def _col2im_reference(node: Tensor, x: Array) -> Array:
    y = np.zeros(node.shape)
    columns = float64(x).reshape(len(x), len(y), -1).swapaxes(0, 1)
    taps = Sliding.of(node.params).taps(y.shape[1:], (len(x),), columns.shape[2:])
    for tap, at, met in taps:
        y[met] += columns[tap][at]
    return y


IM2COL = Op("IM2COL", ("x",), _im2col_reference)
IM2COL_3D = Op("IM2COL_3D", ("x",), _im2col_reference)
COL2IM_1D = Op("COL2IM_1D", ("x",), _col2im_reference)
