"""Softmax, norms and sums."""

from backend.ops.reduction.norm import norm, rms_norm
from backend.ops.reduction.soft_max import soft_max

__all__ = ["norm", "rms_norm", "soft_max"]
