"""Softmax, norms and sums."""

import torch
import torch.nn.functional as F

from backend.devices.torch.common import Params, T, computes, logit_bias, with_sinks
from backend.ops.values import with_rank


@computes("SOFT_MAX")
def _soft_max(p: Params, out: T, x: T, mask: T, sinks: T) -> T:
    x, y = with_rank(x, 4), with_rank(out, 4)
    direct = y if y.is_contiguous() else None
    staging = direct if x.dtype == torch.float32 else None
    if mask is not None:
        x = torch.add(logit_bias(p, mask, x.shape), x.float(), alpha=p["scale"], out=staging)
    elif p["scale"] != 1:
        x = torch.mul(x.float(), p["scale"], out=staging)
    if sinks is not None:
        return with_sinks(x.float(), sinks)
    return torch.softmax(x, -1, out=direct if x.dtype == y.dtype else None)


computes("RMS_NORM")(lambda p, out, x: F.rms_norm(x, x.shape[-1:], eps=p["eps"]))
computes("NORM")(lambda p, out, x: F.layer_norm(x, x.shape[-1:], eps=p["eps"]))
