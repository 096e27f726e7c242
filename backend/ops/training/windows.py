"""IM2COL_BACK and POOL_2D_BACK: each window's gradient goes back to the elements under it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, cast

import numpy as np

from backend.dtypes import F32
from backend.eager import call
from backend.errors import InvalidValue
from backend.ops import checks
from backend.ops.spec import Op
from backend.ops.values import float64
from backend.quantized import Array
from backend.tensor import MAX_RANK, Param, Tensor
from backend.typing import In, Out, T
from backend.views import Shape

_SETTINGS = ("kernel_size", "stride", "padding", "dilation")


def im2col_back(
    grad: In[T],
    shape: Sequence[int],
    kernel_size: int | Sequence[int],
    *,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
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
        As in the forward pass. The kernel must fit in the padded image.
    out : optional
        Where to write.

    Returns
    -------
    f32, with `shape`
    """
    return cast(
        T, call(_build_im2col, (grad,), (shape, kernel_size, stride, padding, dilation), out)
    )


def pool_2d_back(
    grad: In[T],
    x: In[T],
    kernel_size: int | Sequence[int],
    *,
    mode: Literal["max", "avg"] = "max",
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    out: Out[T] = None,
) -> T:
    """The gradient of pooling over the last two axes.

    Parameters
    ----------
    grad : f32, (..., out_height, out_width)
        The gradient of the output.
    x : f32, (..., height, width)
        The input. The kernel must fit in it, once padded.
    kernel_size, stride, padding : int, or (height, width)
        As in the forward pass. `stride` is by default `kernel_size`.
    mode : "max" or "avg"
        The first of a window's maxima takes its gradient; a window with nothing above -infinity
        gives none. An average counts the padding.
    out : optional
        Where to write.

    Returns
    -------
    f32, like `x`
    """
    stride = kernel_size if stride is None else stride
    return cast(T, call(_build_pool, (grad, x), (mode, kernel_size, stride, padding), out))


def window_counts(image: Shape, window: Mapping[str, Any]) -> Shape:
    axes = zip(image, *(window[name] for name in _SETTINGS), strict=True)
    return tuple((n + 2 * pad - gap * (k - 1) - 1) // step + 1 for n, k, step, pad, gap in axes)


def _window(image: Shape, *settings: Any) -> dict[str, Shape]:
    window = {}
    for name, given in zip(_SETTINGS, settings, strict=True):
        values, least = checks.integers(name, given), int(name != "padding")
        window[name] = values = values * len(image) if len(values) == 1 else values
        if len(values) != len(image) or not all(least <= n < 1 << 31 for n in values):
            raise InvalidValue(
                f"{name} is {given}; it must be 1 or {len(image)} integers from {least} to 2^31 - 1"
            )
    if min(window_counts(image, window)) < 1:
        raise InvalidValue(f"kernel_size is {settings[0]}; it must fit in {image}, once padded")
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
    checks.shape_rule("grad", grad, grad.shape == expected, f"it must be {expected}")
    return IM2COL_BACK.node((grad,), F32, shape, out, **window)


def _build_pool(grad: Tensor, x: Tensor, mode: Any, *rest: Any) -> Tensor:
    *settings, out = rest
    checks.operand("grad", grad, (F32,))
    checks.operand("x", x, (F32,), (2, MAX_RANK))
    if mode not in ("max", "avg"):
        raise InvalidValue(f"mode is {mode!r}; it must be 'max' or 'avg'")
    image = checks.fixed("x", x, -2, -1)
    window = _window(image, *settings, 1)
    expected = (*x.shape[:-2], *window_counts(image, window))
    checks.shape_rule("grad", grad, grad.shape == expected, f"it must be {expected}")
    params: dict[str, Param] = {**window, "average": mode == "avg"}
    return POOL_2D_BACK.node((grad, x), F32, x.shape, out, **params)


def _places(image: Shape, window: Mapping[str, Any]) -> Array:
    """For each window and element of the kernel, its place in the flat image, or one past that."""
    flat, inside = np.zeros((1, 1), np.int64), np.ones((1, 1), bool)
    settings = (window[name] for name in _SETTINGS)
    for n, count, k, step, pad, gap in zip(
        image, window_counts(image, window), *settings, strict=True
    ):
        along = np.arange(count)[:, None] * step + np.arange(k) * gap - pad
        shape = (len(flat) * count, -1)
        flat = (flat[:, None, :, None] * n + along[:, None]).reshape(shape)
        inside = (inside[:, None, :, None] & ((along >= 0) & (along < n))[:, None]).reshape(shape)
    return np.where(inside, flat, math.prod(image))


def _added(places: Array, shares: Array, size: int) -> Array:
    """For each plane of `shares`, their sums at the places of an image of `size` elements."""
    offsets = np.arange(len(shares))[:, None, None] * (size + 1)
    where, weights = np.broadcast_arrays(places + offsets, shares)
    sums = np.bincount(where.ravel(), weights.ravel(), len(shares) * (size + 1))
    return sums.reshape(len(shares), size + 1)[:, :size].astype(np.float64)


def _im2col_reference(node: Tensor, grad: Array) -> Array:
    batch, channels, image = *node.shape[:2], node.shape[2:]
    places = _places(image, node.params)
    patches = float64(grad).reshape(batch, len(places), channels, places.shape[1]).swapaxes(1, 2)
    shares = patches.reshape(batch * channels, *places.shape)
    return _added(places, shares, math.prod(image)).reshape(node.shape)


def _pool_reference(node: Tensor, grad: Array, x: Array) -> Array:
    planes, size = math.prod(x.shape[:-2]), math.prod(x.shape[-2:])
    places = _places(x.shape[-2:], node.params)
    shares = float64(grad).reshape(planes, len(places), 1)
    if node.params["average"]:
        return _added(places, shares / places.shape[1], size).reshape(x.shape)
    seen = np.hstack([x.reshape(planes, size), np.full((planes, 1), -np.inf)])[:, places]
    winners = places[np.arange(len(places)), seen.argmax(axis=2)]
    winners[seen.max(axis=2) == -np.inf] = size
    return _added(winners[..., None], shares, size).reshape(x.shape)


IM2COL_BACK = Op("IM2COL_BACK", ("grad",), _im2col_reference)
POOL_2D_BACK = Op("POOL_2D_BACK", ("grad", "x"), _pool_reference)
