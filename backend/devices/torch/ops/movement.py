"""Ops that move values, and compute nothing."""

import torch
from torch.nn import functional

from backend.devices.torch.common import Params, T, computes, row_index
from backend.ops.movement.padding import pad_widths


@computes("CONCAT")
def _concat(p: Params, out: T, *parts: T) -> T:
    return torch.cat([x for x in parts if x is not None], -1 - p["dim"], out=out)


@computes("PAD PAD_REFLECT_1D")
def _pad(p: Params, out: T, x: T) -> T:
    """PyTorch wraps and reflects only the last few axes, once, so those modes select instead."""
    widths = pad_widths(p["left"], x.shape, out.shape)
    if p.get("circular") is False:
        return functional.pad(x, [n for pair in widths[::-1] for n in pair], value=p["value"])
    for axis, (left, right) in enumerate(widths):
        if left or right:
            size = x.shape[axis]
            period = size if p.get("circular") else max(2 * size - 2, 1)
            at = torch.arange(-left, size + right, device=x.device) % period
            x = x.index_select(axis, torch.where(at < size, at, period - at))
    return x


@computes("ROLL")
def _roll(p: Params, out: T, x: T) -> T:
    shifts = {-1 - dim: shift for dim, shift in enumerate(p["shift"]) if shift}
    return x.roll(tuple(shifts.values()), tuple(shifts)) if shifts else x


def _window(p: Params, out: T, x: T, values: T) -> T:
    start = out.storage_offset() + p["offset"]
    return out.copy_(x).as_strided(values.shape, p["strides"][::-1], start)


@computes("SET")
def _set(p: Params, out: T, x: T, values: T) -> T:
    _window(p, out, x, values).copy_(values)
    return out


@computes("ACC")
def _acc(p: Params, out: T, x: T, values: T) -> T:
    _window(p, out, x, values).add_(values)
    return out


@computes("ARANGE")
def _arange(p: Params, out: T) -> T:
    steps = torch.arange(len(out), dtype=torch.float64)
    return steps * p["step"] + p["start"]


computes("REPEAT")(
    lambda p, out, x: x.repeat([n // m for n, m in zip(out.shape, x.shape, strict=True)])
)
computes("FILL")(lambda p, out, x: out.fill_(p["value"]))
computes("TRI")(lambda p, out, x: x.triu(p["k"]) if p["upper"] else x.tril(p["k"]))
computes("DIAG")(lambda p, out, x: x[..., 0, :].diag_embed())


@computes("SET_ROWS")
def _set_rows(p: Params, out: T, rows: T, index: T) -> T:
    return out.index_put_(row_index(index, out.shape[:-2]), rows.to(out.dtype))


computes("CPY CONT DUP")(lambda p, out, x: x)
