"""IM2COL_BACK and POOL_2D_BACK: each window's gradient goes back to the elements under it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, cast

import numpy as np

from backend.dtypes import F32
from backend.eager import call
from backend.errors import InvalidValue
from backend.ops import checks
from backend.ops.spec import Op
from backend.ops.values import float64
from backend.ops.window.sliding import Sizes, Sliding, Tap, per_axis
from backend.quantized import Array
from backend.tensor import MAX_RANK, Param, Tensor
from backend.typing import In, Out, T
from backend.views import Shape


def im2col_back(
    grad: In[T],
    shape: Sequence[int],
    kernel_size: Sizes,
    stride: Sizes = 1,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    *,
    out: Out[T] = None,
) -> T:
    """The gradient of `im2col` with respect to its image, as PyTorch's `fold`.

    Parameters
    ----------
    grad : f32, (batch, [out_height,] out_width, channels * kernel elements)
        The gradient of the output. `fold` has the windows last instead.
    shape : (batch, channels, [height,] width)
        The image's shape.
    kernel_size, stride, padding, dilation : int, or one for each of [height,] width
        As in the forward pass, which must have a window.
    out : optional
        Where to write.

    Returns
    -------
    f32, with `shape`
    """
    return call(_build_im2col, (grad,), (shape, kernel_size, stride, padding, dilation), out)


def pool_2d_back(
    grad: In[T],
    x: In[T],
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    *,
    mode: Literal["max", "avg"] = "max",
    out: Out[T] = None,
) -> T:
    """The gradient of `max_pool_2d` or `avg_pool_2d` with respect to its input.

    Parameters
    ----------
    grad : f32, (..., out_height, out_width)
        The gradient of the output.
    x : f32, (..., height, width)
        The input of the forward pass, which must have a window.
    kernel_size, stride, padding : int, or (height, width)
        As in the forward pass. `stride` is by default `kernel_size`.
    mode : "max" or "avg"
        The first of a window's maxima takes its gradient; a window with nothing above -infinity
        gives none, and NaN never wins. An average counts the padding.
    out : optional
        Where to write.

    Returns
    -------
    f32, like `x`
    """
    stride = kernel_size if stride is None else stride
    return call(_build_pool, (grad, x), (mode, kernel_size, stride, padding), out)


def _sliding(window: Mapping[str, Any]) -> Sliding:
    return Sliding(*(window[name] for name in Sliding._fields))


def window_counts(image: Shape, window: Mapping[str, Any]) -> Shape:
    return _sliding(window).positions(image, window["kernel_size"])


def _window(image: Shape, kernel_size: Sizes, *settings: Any) -> dict[str, Shape]:
    """A node's parameters, in NumPy's order."""
    window = Sliding.given(len(image), *settings)._asdict()
    window["kernel_size"] = per_axis("kernel_size", kernel_size, len(image))
    if min(window_counts(image, window)) < 1:
        raise InvalidValue(f"kernel_size is {kernel_size}; it must fit in {image}, once padded")
    return window


def _build_im2col(grad: Tensor, given: Any, *rest: Any) -> Tensor:
    *settings, out = rest
    checks.operand("grad", grad, (F32,))
    shape = checks.integers("shape", given)
    if len(shape) not in (3, 4) or min(shape) < 0:
        raise InvalidValue(f"shape is {shape}; it must be (batch, channels, [height,] width)")
    window = _window(shape[2:], *settings)
    patch = shape[1] * math.prod(window["kernel_size"])
    expected = (shape[0], *window_counts(shape[2:], window), patch)
    checks.has_shape("grad", grad, expected)
    return IM2COL_BACK.node((grad,), F32, shape, out, **window)


def _build_pool(grad: Tensor, x: Tensor, mode: Any, *rest: Any) -> Tensor:
    *settings, out = rest
    checks.operand("grad", grad, (F32,))
    checks.operand("x", x, (F32,), (2, MAX_RANK))
    checks.choice("mode", mode, ("max", "avg"))
    image = checks.fixed("x", x, -2, -1)
    window = _window(image, *settings, 1)
    expected = (*x.shape[:-2], *window_counts(image, window))
    checks.has_shape("grad", grad, expected)
    params: dict[str, Param] = {**window, "average": mode == "avg"}
    return POOL_2D_BACK.node((grad, x), F32, x.shape, out, **params)


def _taps(node: Tensor, image: Shape) -> Iterator[Tap]:
    window: Mapping[str, Any] = node.params
    return _sliding(window).taps(image, window_counts(image, window), window["kernel_size"])


def _im2col_reference(node: Tensor, grad: Array) -> Array:
    kernel, sums = cast(Shape, node.params["kernel_size"]), np.zeros(node.shape)
    split = float64(grad).reshape(*grad.shape[:-1], node.shape[1], *kernel)
    patches = np.moveaxis(split, 1 + len(kernel), 1)
    for tap, outputs, inputs in _taps(node, node.shape[2:]):
        sums[inputs] += patches[tap][outputs]
    return sums


def _pool_reference(node: Tensor, grad: Array, x: Array) -> Array:
    taps, shares, sums = list(_taps(node, x.shape[-2:])), float64(grad), np.zeros(x.shape)
    if node.params["average"]:
        for _, outputs, inputs in taps:
            sums[inputs] += shares[outputs]
        return sums / math.prod(cast(Shape, node.params["kernel_size"]))
    best, winner = np.full(grad.shape, -np.inf), np.full(grad.shape, -1)
    for number, (_, outputs, inputs) in enumerate(taps):
        better = x[inputs] > best[outputs]
        best[outputs][better], winner[outputs][better] = x[inputs][better], number
    for number, (_, outputs, inputs) in enumerate(taps):
        sums[inputs] += np.where(winner[outputs] == number, shares[outputs], 0)
    return sums


IM2COL_BACK = Op("IM2COL_BACK", ("grad",), _im2col_reference)
POOL_2D_BACK = Op("POOL_2D_BACK", ("grad", "x"), _pool_reference)
