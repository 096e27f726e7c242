"""Softmax, norms and sums."""

import torch
import torch.nn.functional as F

from backend.devices.torch.common import (
    Function,
    Params,
    T,
    common_type,
    computes,
    logit_bias,
    with_sinks,
)
from backend.ops.reduction.family import ROWS, Row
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


@computes("GROUP_NORM")
def _group_norm(p: Params, out: T, x: T) -> T:
    size = -(-x.shape[1] // p["num_groups"])
    if x.shape[1] % size == 0:
        return torch.group_norm(x, x.shape[1] // size, eps=p["eps"])
    return torch.cat([torch.group_norm(part, 1, eps=p["eps"]) for part in x.split(size, 1)], 1)


def _reduction(row: Row) -> Function:
    def compute(p: Params, out: T, x: T) -> T:
        axes = None if row.whole else tuple(range(-1 - p["more_axes"], 0))
        return getattr(torch, row.name)(x.to(common_type(x, out)), axes)

    return compute


for _op, _row in ROWS.items():
    computes(_op)(_reduction(_row))
computes("CUMSUM")(lambda p, out, x: torch.cumsum(x.float(), -1 - p["dim"]))
computes("COUNT_EQUAL")(lambda p, out, a, b: torch.count_nonzero(a == b))
computes("L2_NORM")(lambda p, out, x: F.normalize(x.float(), dim=-1, eps=p["eps"]))
computes("RMS_NORM")(lambda p, out, x: F.rms_norm(x, x.shape[-1:], eps=p["eps"]))
computes("NORM")(lambda p, out, x: F.layer_norm(x, x.shape[-1:], eps=p["eps"]))
