"""Ops that take or give indices."""

import torch

from backend.devices.torch.common import Params, T, computes, row_index


@computes("GATHER")
def _gather(p: Params, out: T, x: T, index: T) -> T:
    axis, flat = p["axis"], index.reshape(-1)
    flat = torch.where(flat < 0, flat + x.shape[axis], flat)  # index_select does not wrap
    shape = (*x.shape[:axis], len(flat), *x.shape[axis + 1 :])
    return torch.index_select(x, axis, flat, out=out.view(shape) if out.is_contiguous() else None)


@computes("SCATTER_MAX")
def _scatter_max(p: Params, values: T, argmax: T, src: T, index: T, initial: T) -> tuple[T, T]:
    """PyTorch gives no argmax, so a second scatter finds the first row that holds each maximum."""
    column = (len(src), *[1] * (src.ndim - 1))
    slots = index.long().reshape(column).expand_as(src)
    values = values.zero_() if initial is None else values.copy_(initial)
    values.scatter_reduce_(0, slots, src, "amax", include_self=initial is not None)
    rows = torch.arange(len(src), dtype=argmax.dtype, device=src.device).view(column)
    winners = torch.where((src == values[index]) | src.isnan(), rows, len(src))
    return values, argmax.fill_(len(src)).scatter_reduce_(0, slots, winners, "amin")


computes("ARGMAX")(lambda p, out, x: x.argmax(-1))
computes("ARGSORT")(lambda p, out, x: x.argsort(descending=p["descending"], stable=True))
computes("TOP_K")(lambda p, out, x: x.topk(out.shape[-1]).indices)


@computes("GET_ROWS")
def _get_rows(p: Params, out: T, x: T, index: T) -> T:
    return x[row_index(index, x.shape[:-2])]
