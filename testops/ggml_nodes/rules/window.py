"""Words give each axis innermost first, and `backend` takes them outermost first."""

from collections.abc import Callable
from functools import partial
from typing import Any

import backend
from backend import Tensor
from backend.ops.window.resize import MODES
from testops.ggml_nodes.call import Call, Rule

_LIMIT = 5e-4
_RESIZING: dict[int, tuple[Any, bool, bool]] = {
    mode | corners << 8 | antialias << 9: (name, bool(corners), bool(antialias))
    for mode, name in enumerate(MODES)
    for corners in (0, 1)
    for antialias in (0, 1)
}


def _sliding(n: Call, axes: int) -> dict[str, Any]:
    names = ("stride", "padding", "dilation")
    return {name: n.words(i * axes, axes)[::-1] for i, name in enumerate(names)}


def _unfolded(x: Tensor, inner: int) -> Tensor:
    """With three axes in space, ggml has one left for the batch and the channels, or depth."""
    return x.reshape(-1, inner, *x.shape[1:])


def _im2col(n: Call) -> Tensor:
    """The first source only lends its shape to the window."""
    axes = 1 + n.flag(6)
    sliding = {name: values[-axes:] for name, values in _sliding(n, 2).items()}
    kernel = n.x(0).shape[-axes:]
    return backend.im2col(n.x(1, axes + 2), kernel, **sliding, out=n.target(axes + 2))


def _im2col_3d(n: Call) -> Tensor:
    x = _unfolded(n.x(1), n.word(9))
    out = n.target(4).reshape(x.shape[0], -1, *n.shape[1:])
    return backend.im2col(x, n.x(0).shape[1:], **_sliding(n, 3), out=out).reshape(n.shape)


def _col2im(n: Call) -> Tensor:
    stride, channels, padding = n.words(0, 3)
    return backend.col2im_1d(n.x(0, 2), channels, stride, padding, out=n.target(2))


def _conv_2d(function: Callable[..., Tensor], n: Call) -> Tensor:
    return function(n.x(1), n.x(0), **_sliding(n, 2), out=n.target(4))


def _conv_3d(n: Call) -> Tensor:
    channels, _, filters = n.words(9, 3)
    weight, x = (_unfolded(each, channels) for each in n.each(4, 4))
    out = _unfolded(n.target(4), filters)
    return backend.conv_3d(x, weight, **_sliding(n, 3), out=out).reshape(n.shape)


def _conv_transpose_1d(n: Call) -> Tensor:
    n.choice(2, {1: "no dilation"})
    weight, x = n.each(3, 3)
    return backend.conv_transpose_1d(x, weight, None, *n.words(0, 2), out=n.target(3))


def _pool_1d(n: Call) -> Tensor:
    average = partial(backend.avg_pool_1d, count_include_pad=False)
    function: Callable[..., Tensor] = average if n.flag(0) else backend.max_pool_1d
    return function(n.x(), *n.words(1, 3), out=n.target(4))


def _pool_2d(n: Call) -> Tensor:
    function: Callable[..., Tensor] = backend.avg_pool_2d if n.flag(0) else backend.max_pool_2d
    return function(n.x(), *(n.words(first, 2)[::-1] for first in (1, 3, 5)), out=n.target(4))


def _upscale(n: Call) -> Tensor:
    mode, corners, antialias = n.choice(0, _RESIZING)
    size = n.shape if mode == "nearest" or n.shape[:2] != n.x().shape[:2] else n.shape[2:]
    return backend.interpolate(
        n.x(), size, mode, align_corners=corners, antialias=antialias, out=n.out()
    )


RULES = {
    "IM2COL": Rule(_im2col, max_nmse=_LIMIT),
    "IM2COL_3D": Rule(_im2col_3d, max_nmse=_LIMIT),
    "COL2IM_1D": Rule(_col2im, max_nmse=_LIMIT),
    "CONV_2D": Rule(partial(_conv_2d, backend.conv_2d), max_nmse=_LIMIT),
    "CONV_2D_DW": Rule(partial(_conv_2d, backend.conv_2d_dw), max_nmse=_LIMIT),
    "CONV_3D": Rule(_conv_3d, max_nmse=_LIMIT),
    "CONV_TRANSPOSE_1D": Rule(_conv_transpose_1d, max_nmse=_LIMIT),
    "CONV_TRANSPOSE_2D": Rule(
        lambda n: backend.conv_transpose_2d(n.x(1), n.x(0), None, n.word(0), out=n.target(4)),
        max_nmse=_LIMIT,
    ),
    "POOL_1D": Rule(_pool_1d),
    "POOL_2D": Rule(_pool_2d),
    "UPSCALE": Rule(_upscale),
}
