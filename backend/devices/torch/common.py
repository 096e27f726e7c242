"""The table of ops in PyTorch's calls, and what several of them share."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import torch

from backend.ops.reduction.soft_max import alibi_slopes
from backend.ops.values import with_rank

type T = Any  # a torch.Tensor
type Params = Mapping[str, Any]
# Takes a node's parameters, its outputs, then its sources. It may write the outputs, and gives the
# result, or a tuple of them.
type Function = Callable[..., T]

FUNCTIONS: dict[str, Function] = {}


def computes(ops: str) -> Callable[[Function], Function]:
    """Makes a function compute `ops`, which are names with spaces between them."""

    def register(function: Function) -> Function:
        FUNCTIONS.update(dict.fromkeys(ops.split(), function))
        return function

    return register


def common_type(*tensors: T) -> Any:
    return reduce(torch.promote_types, (each.dtype for each in tensors))


def repeated(x: T, shape: Sequence[int]) -> T:
    """`x`, repeated by modulo as far as it takes to broadcast to `shape`."""
    x = with_rank(x, len(shape))
    counts = [whole // n if n > 1 else 1 for whole, n in zip(shape, x.shape, strict=True)]
    return x if math.prod(counts) == 1 else x.repeat(counts)


def grouped(x: T, outer: Sequence[int]) -> T:
    """`x`, repeated by division as far as it takes for its first axes to broadcast to `outer`."""
    for axis, whole in enumerate(outer):
        if 1 < x.shape[axis] < whole:
            x = x.repeat_interleave(whole // x.shape[axis], axis)
    return x


def logit_bias(p: Params, mask: T, logits: Sequence[int]) -> T:
    """What a mask and ALiBi add to logits of this shape."""
    mask = repeated(with_rank(mask, 4)[:, :, : logits[2]], logits)
    if mask.dtype == torch.bool:
        return torch.where(mask, 0.0, -math.inf)
    if p["max_bias"]:
        slopes = torch.from_numpy(alibi_slopes(logits[1], p["max_bias"]))
        return mask * slopes.to(mask.device, torch.float32)[:, None, None]
    return mask


def with_sinks(logits: T, sinks: T) -> T:
    column = sinks[:, None, None].expand(*logits.shape[:-1], 1)
    return torch.cat([logits, column], -1).softmax(-1)[..., :-1]


def row_index(index: T, outer: Sequence[int]) -> tuple[T, ...]:
    """Advanced indices for the rows that `index` names in each matrix of a batch."""
    positions = [
        torch.arange(size, device=index.device).view(-1, *[1] * (len(outer) - axis))
        for axis, size in enumerate(outer)
    ]
    return (*positions, repeated(index, (*outer, index.shape[-1])))
