"""Ops over sliding windows: convolutions, pooling and resizing."""

import math
from collections.abc import Sequence

import torch
from torch.nn import functional

from backend.devices.torch.common import Params, T, common_type, computes
from backend.ops.values import with_rank
from backend.ops.window.resize import MODES, nearest
from backend.ops.window.sliding import Sliding, unfolded


def _images(p: Params, x: T) -> T:
    return unfolded(x, p["channels"]) if "channels" in p else x


def _overhang(window: Sliding, x: T, kernel: Sequence[int]) -> list[int]:
    """The further padding that a window larger than the padded image needs."""
    axes = zip(x.shape[2:], kernel, window.padding, window.dilation, strict=True)
    return [max(d * (k - 1) + 1 - n - 2 * p, 0) for n, k, p, d in axes]


def _padded(x: T, before: Sequence[int], more: Sequence[int], value: float = 0) -> T:
    widths = [n for p, extra in zip(before[::-1], more[::-1], strict=True) for n in (p, p + extra)]
    return functional.pad(x, widths, value=value) if any(widths) else x


def _factors(p: Params, out: T, weight: T, x: T) -> tuple[T, ...]:
    return tuple(_images(p, each).to(common_type(out, weight, x)) for each in (x, weight))


@computes("CONV_2D CONV_3D CONV_2D_DW")
def _conv(p: Params, out: T, weight: T, x: T) -> T:
    window, (x, weight) = Sliding.of(p), _factors(p, out, weight, x)
    x = _padded(x, [0] * window.axes, _overhang(window, x, weight.shape[2:]))
    convolve = functional.conv3d if window.axes == 3 else functional.conv2d
    return convolve(x, weight, None, *window, x.shape[1] // weight.shape[1])


@computes("CONV_TRANSPOSE_1D CONV_TRANSPOSE_2D")
def _conv_transpose(p: Params, out: T, weight: T, x: T) -> T:
    window = Sliding.of(p)
    convolve = functional.conv_transpose2d if window.axes == 2 else functional.conv_transpose1d
    return convolve(*_factors(p, out, weight, x), None, window.stride, window.padding)


@computes("IM2COL IM2COL_3D")
def _im2col(p: Params, out: T, x: T) -> T:
    window, kernel, x = Sliding.of(p), p["kernel"][::-1], _images(p, x)
    x = _padded(x, window.padding, _overhang(window, x, kernel))
    for axis, (k, stride, _, dilation) in enumerate(zip(kernel, *window, strict=True), 2):
        x = x.unfold(axis, dilation * (k - 1) + 1, stride)[..., ::dilation]
    return x.movedim(1, 1 + window.axes).reshape(out.shape).clone()


@computes("COL2IM_1D")
def _col2im(p: Params, out: T, x: T) -> T:
    kernel, (stride,), (padding,) = x.shape[1] // len(out), p["stride"], p["padding"]
    return functional.fold(
        x.T.float(), (1, out.shape[1]), (1, kernel), 1, (0, padding), (1, stride)
    )


@computes("POOL_1D POOL_2D")
def _pool(p: Params, out: T, x: T) -> T:
    """PyTorch pads by at most half a window, so this pads first."""
    rest = 2 - len(p["kernel"])
    kernel, stride, padding = (
        (*p[name], *[n] * rest)[::-1] for name, n in [("kernel", 1), ("stride", 1), ("padding", 0)]
    )
    x = with_rank(x, 4).to(common_type(x, out))
    if not p["average"]:
        return functional.max_pool2d(_padded(x, padding, (0, 0), -math.inf), kernel, stride)
    if p["count_padding"] or not any(padding):
        return functional.avg_pool2d(_padded(x, padding, (0, 0)), kernel, stride)
    sums, counts = (
        functional.avg_pool2d(_padded(each, padding, (0, 0)), kernel, stride, divisor_override=1)
        for each in (x.float(), torch.ones(x.shape[1:], device=x.device))
    )
    return sums / counts.clamp(min=1)


@computes("UPSCALE")
def _upscale(p: Params, out: T, x: T) -> T:
    """PyTorch resizes only the last two of four axes, and "nearest" only without align_corners."""
    x, shape, mode = with_rank(x, 4).float(), with_rank(out, 4).shape, MODES[p["mode"]]
    by_hand = mode == "nearest" and p["align_corners"]
    for axis in range(-4, 0 if by_hand else -2):
        if x.shape[axis] != shape[axis]:
            index = torch.from_numpy(nearest(p, axis, x.shape[axis], shape[axis])[0])
            x = x.index_select(axis, index.to(x.device))
    aligned = None if mode == "nearest" else p["align_corners"]
    return functional.interpolate(x, shape[2:], None, mode, aligned, antialias=p["antialias"])
