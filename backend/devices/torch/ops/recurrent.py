"""The ops of recurrent models that PyTorch has a call for. It has none for a recurrence."""

import torch
import torch.nn.functional as F

from backend.devices.torch.common import Params, T, computes


@computes("DSV4_HC_PRE")
def _hc_pre(p: Params, out: T, x: T, weights: T) -> T:
    merged = (weights.sigmoid() * x).sum(1) if p["gated"] else weights[:, None] @ x
    return merged * p["scale"]


@computes("DSV4_HC_POST")
def _hc_post(p: Params, out: T, x: T, residual: T, post: T, comb: T) -> T:
    kept = residual if comb is None else comb.mT @ residual
    return torch.addcmul(kept, post[:, :, None], x[:, None], out=out)


computes("SSM_CONV")(lambda p, out, x, w: F.conv1d(x, w[:, None], groups=len(w)).mT)
computes("SOLVE_TRI")(lambda p, out, a, b: torch.linalg.solve_triangular(a, b, upper=False))
