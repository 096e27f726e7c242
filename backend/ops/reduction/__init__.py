"""Softmax, norms and sums."""

# ruff: noqa: F403, F405
from backend.ops.reduction.norm import group_norm, l2_norm, norm, rms_norm
from backend.ops.reduction.soft_max import soft_max
from backend.ops.reduction.sums import *

__all__ = [
    "count_equal",
    "cumsum",
    "group_norm",
    "l2_norm",
    "mean",
    "norm",
    "rms_norm",
    "soft_max",
    "sum",
]
