"""Matrix products."""

import torch
import torch.nn.functional as F

from backend.devices.torch.common import Params, T, common_type, computes, grouped
from backend.ops.values import with_rank


@computes("MUL_MAT")
def _mul_mat(p: Params, out: T, w: T, x: T) -> T:
    x, out = with_rank(x, 2), with_rank(out, 2)
    if w.dtype == torch.int8 and w.ndim == x.ndim == 2:
        return torch._int_mm(x, w.T)
    # PyTorch multiplies one type, and rounds to it.
    kind = common_type(w, x, out)
    w = grouped(with_rank(w, x.ndim).to(kind), x.shape[:-2])
    return torch.matmul(x.to(kind), w.mT, out=out if out.is_contiguous() else None)


@computes("OUT_PROD")
def _out_prod(p: Params, out: T, a: T, b: T) -> T:
    return _mul_mat(p, out, a.mT, b.mT)


@computes("MUL_MAT_ID")
def _mul_mat_id(p: Params, out: T, w: T, x: T, ids: T) -> T:
    for expert in ids.unique():
        token, slot = torch.where(ids == expert)
        rows = x[token, slot % x.shape[1]].float()
        out[token, slot] = 0 if expert == -1 else F.linear(rows, w[expert].float())
    return out
