"""UPSCALE, which also scales down."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, get_args

import numpy as np

from backend.dtypes import FLOATS
from backend.eager import call
from backend.errors import InvalidValue
from backend.ops import checks
from backend.ops.spec import Op
from backend.ops.values import float64
from backend.ops.window.sliding import image_sizes, result
from backend.quantized import Array
from backend.tensor import Tensor
from backend.typing import In, Out, T

type Mode = Literal["nearest", "bilinear", "bicubic"]
MODES: tuple[Mode, ...] = get_args(Mode.__value__)  # a node has the position, as in ggml


def interpolate(
    x: In[T],
    size: int | Sequence[int],
    mode: Mode = "nearest",
    *,
    align_corners: bool = False,
    antialias: bool = False,
    out: Out[T] = None,
) -> T:
    """Resizes the last axes, as PyTorch's `interpolate`. This is ggml's UPSCALE.

    Parameters
    ----------
    x
        In f32, f16 or bf16, with at most four axes. Those that `size` names have fixed sizes.
    size
        The new sizes of the last axes. As in PyTorch, one number is the height and the width of
        an `x` of four axes; for any other `x` it is the size of the last axis.
    mode
        How to resample the last two axes; any others take "nearest". That gives position `i` the
        element `i * old // new`. Other backends work it out in f32, so where the division is
        exact they may take the element before.
    align_corners
        Whether the first and last elements of the last two axes stay in place. Otherwise the
        outer edges of those elements do. With "nearest" it is `i * (old - 1) // (new - 1)`.
    antialias
        Whether a "bilinear" reduction averages every element that it covers. It is refused in the
        other modes, and with `align_corners`, where ggml and PyTorch disagree on its meaning.
    out
        Where to write the result. It may have any of the three types; the default is that of `x`.

    Returns
    -------
    The shape of `x`, with its last sizes replaced.
    """
    return call(_build, (x,), (size, mode, align_corners, antialias), out)


def _build(x: Tensor, given: Any, mode: Any, aligned: Any, antialias: Any, out: Any) -> Tensor:
    size = checks.counts("size", given)
    checks.operand("x", x, FLOATS, (1, 4))
    if x.ndim == 4 and not np.iterable(given):
        size *= 2
    if not 0 < len(size) <= x.ndim:
        raise InvalidValue(f"size is {size}; it must have from 1 to {x.ndim} entries")
    image = image_sizes("x", x, len(size), (1, 4))
    checks.shape_rule("x", x, all(image) or not all(size), "an empty axis cannot be resized")
    checks.choice("mode", mode, MODES)
    flags = {"align_corners": aligned, "antialias": antialias}
    flags = {name: checks.flag(name, value) for name, value in flags.items()}
    if antialias and (aligned or mode != "bilinear"):
        raise InvalidValue("antialias needs mode 'bilinear', without align_corners")
    shape = (*x.shape[: -len(size)], *size)
    return result(UPSCALE, (x,), shape, out, mode=MODES.index(mode), **flags)


def nearest(params: Mapping[str, Any], axis: int, old: int, new: int) -> tuple[Array, Array]:
    """The nearest element of each position along a negative axis, and the division's remainder."""
    ends = params["align_corners"] and axis >= -2 and min(old, new) > 1
    return np.divmod(np.arange(new) * (old - ends), new - ends)


def filter_taps(params: Mapping[str, Any], axis: int, old: int, new: int) -> tuple[Array, Array]:
    """The elements that make each position along a negative axis, and their weights."""
    mode, i = MODES[params["mode"]], np.arange(new)[:, None]
    if mode == "nearest" or axis < -2 or old == new:
        return nearest(params, axis, old, new)[0][:, None], np.ones((new, 1))
    centre = (i + 0.5) * old / new - 0.5
    if params["align_corners"]:
        centre = i * (old - 1) / max(new - 1, 1)
    reach = 2 if mode == "bicubic" else max(old / new, 1) if params["antialias"] else 1
    index = np.floor(centre - reach).astype(int) + 1 + np.arange(np.ceil(2 * reach), dtype=int)
    d = np.abs(index - centre) / (1 if mode == "bicubic" else reach)
    weights = np.maximum(1 - d, 0)
    if mode == "bicubic":
        weights = np.where(
            d <= 1, np.polyval([1.25, -2.25, 0, 1], d), np.polyval([-0.75, 3.75, -6, 3], d)
        )
    if params["antialias"]:
        weights *= (index >= 0) & (index < old)
    return index.clip(0, old - 1), weights / weights.sum(axis=1, keepdims=True)


def filtered(x: Array, axis: int, index: Array, weights: Array) -> Array:
    y = np.zeros((*x.shape[:axis], len(index), *x.shape[axis:][1:]))
    for at, weight in zip(index.T, weights.T, strict=True):
        column = weight.reshape(-1, *[1] * (-1 - axis))
        np.add(y, x.take(at, axis) * column, out=y, where=True if weight.all() else column != 0)
    return y


def _reference(node: Tensor, x: Array) -> Array:
    if not node.size:
        return np.zeros(node.shape)
    y = float64(x)
    for axis in range(-1, -1 - x.ndim, -1):
        if x.shape[axis] != node.shape[axis]:
            y = filtered(y, axis, *filter_taps(node.params, axis, x.shape[axis], node.shape[axis]))
    return y


UPSCALE = Op("UPSCALE", ("x",), _reference)
