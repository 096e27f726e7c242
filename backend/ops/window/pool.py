"""POOL_1D and POOL_2D."""

from typing import Any

import numpy as np

from backend.eager import call
from backend.ops import checks
from backend.ops.spec import Op
from backend.ops.values import float64
from backend.ops.window.sliding import (
    Sizes,
    Sliding,
    image_sizes,
    per_axis,
    require_positions,
    result,
)
from backend.quantized import Array
from backend.tensor import Tensor
from backend.typing import In, Out, T


def max_pool_1d(
    x: In[T],
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    *,
    out: Out[T] = None,
) -> T:
    """The maximum of each window along the last axis. See `max_pool_2d`."""
    return call(_build, (x,), (1, kernel_size, stride, padding, False, False), out)


def max_pool_2d(
    x: In[T],
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    *,
    out: Out[T] = None,
) -> T:
    """The maximum of each window over the last two axes, as PyTorch's `max_pool2d`.

    On SIM0 and CPU a window with NaN gives NaN, and one with nothing but padding gives -inf.
    Other backends may give anything for the first, and the lowest finite f32 for -inf.

    Parameters
    ----------
    x
        In f32, f16 or bf16, with at most four axes. Those of the window have fixed sizes.
    kernel_size
        One number, or one for each axis of the window. It must fit in the padded image.
    stride
        Likewise. The default is `kernel_size`.
    padding
        Likewise, at both ends. Unlike PyTorch's, it may be more than half a window.
    out
        Where to write the result. It may have any of the three types; the default is that of `x`.

    Returns
    -------
    The shape of `x`, in which each axis of the window has `(size + 2 * padding - kernel_size) //
    stride + 1` elements.
    """
    return call(_build, (x,), (2, kernel_size, stride, padding, False, False), out)


def avg_pool_1d(
    x: In[T],
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    *,
    count_include_pad: bool = True,
    out: Out[T] = None,
) -> T:
    """The mean of each window along the last axis. See `avg_pool_2d`.

    Where there is padding, ggml devices take only `count_include_pad=False`.
    """
    return call(_build, (x,), (1, kernel_size, stride, padding, True, count_include_pad), out)


def avg_pool_2d(
    x: In[T],
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    *,
    count_include_pad: bool = True,
    out: Out[T] = None,
) -> T:
    """The mean of each window over the last two axes, as PyTorch's `avg_pool2d`.

    With `count_include_pad`, the padding counts as zeros. Without, it is left out, and a window
    with nothing else gives 0. The other arguments are those of `max_pool_2d`.
    """
    return call(_build, (x,), (2, kernel_size, stride, padding, True, count_include_pad), out)


def _build(
    x: Tensor, axes: int, size: Any, stride: Any, padding: Any, average: bool, counts: Any, out: Any
) -> Tensor:
    kernel = per_axis("kernel_size", size, axes)
    window = Sliding.given(axes, kernel if stride is None else stride, padding)
    image = image_sizes("x", x, axes, (axes, 4))
    along = zip(image, kernel, window.stride, window.padding, strict=True)
    sizes = require_positions(x, tuple((n + 2 * p - k) // s + 1 for n, k, s, p in along), kernel)
    return result(
        POOL_1D if axes == 1 else POOL_2D,
        (x,),
        (*x.shape[:-axes], *sizes),
        out,
        **window.params(dilates=False),
        kernel=kernel[::-1],
        average=average,
        count_padding=checks.flag("count_include_pad", counts),
    )


def _reference(node: Tensor, x: Array) -> Array:
    """One axis at a time, since a large window has far fewer rows and columns than elements."""
    p, y = node.params, float64(x)
    combine, start = (np.add, 0) if p["average"] else (np.maximum, -np.inf)
    for axis, (kernel, stride, padding) in enumerate(
        zip(p["kernel"], p["stride"], p["padding"], strict=True)
    ):
        rows, size = y.swapaxes(-1 - axis, -1), node.shape[-1 - axis]
        pooled, counts = np.full((*rows.shape[:-1], size), start, float), np.zeros(size)
        for _, at, met in Sliding((stride,), (padding,), (1,)).taps(
            rows.shape[-1:], (size,), (kernel,)
        ):
            combine(pooled[at], rows[met], out=pooled[at])
            counts[at] += 1
        if p["average"]:
            pooled /= kernel if p["count_padding"] else np.maximum(counts, 1)
        y = pooled.swapaxes(-1 - axis, -1)
    return y


POOL_1D = Op("POOL_1D", ("x",), _reference)
POOL_2D = Op("POOL_2D", ("x",), _reference)
