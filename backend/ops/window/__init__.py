"""Ops over sliding windows: convolutions, pooling and resizing."""

from backend.ops.window.columns import col2im_1d, im2col
from backend.ops.window.conv import (
    conv_1d,
    conv_2d,
    conv_2d_dw,
    conv_3d,
    conv_transpose_1d,
    conv_transpose_2d,
)
from backend.ops.window.pool import avg_pool_1d, avg_pool_2d, max_pool_1d, max_pool_2d
from backend.ops.window.resize import interpolate

__all__ = [
    "avg_pool_1d",
    "avg_pool_2d",
    "col2im_1d",
    "conv_1d",
    "conv_2d",
    "conv_2d_dw",
    "conv_3d",
    "conv_transpose_1d",
    "conv_transpose_2d",
    "im2col",
    "interpolate",
    "max_pool_1d",
    "max_pool_2d",
]
