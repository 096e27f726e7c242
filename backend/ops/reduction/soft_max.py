"""SOFT_MAX, and the masks, ALiBi slopes and sinks that attention shares with it."""

import math
from functools import partial
from typing import Any

import numpy as np

from backend.dtypes import BOOL, F32, FLOATS
from backend.eager import call
from backend.errors import InvalidValue, MissingArgument
from backend.ops import checks
from backend.ops.layout import dense_rows, into_dense_rows
from backend.ops.movement.copy import CPY
from backend.ops.spec import Op
from backend.ops.values import float64, with_rank
from backend.quantized import Array
from backend.tensor import MAX_RANK, Tensor
from backend.typing import In, Out, Real, T
from backend.views import Shape


def soft_max(
    x: In[T],
    mask: In[T] | None = None,
    *,
    axis: int = -1,
    scale: Real = 1.0,
    max_bias: float = 0.0,
    sinks: In[T] | None = None,
    out: Out[T] = None,
) -> T:
    """`softmax(x * scale + slope[h] * mask)` along an axis.

    Parameters
    ----------
    x
        f32, f16 or bf16, `(B, H, R, C)` or of any other rank but 0.
    mask
        A float to add, or a bool that keeps what is True. Its shape is `(Bm, Hm, 1 or at least R,
        1 or C)`, or the end of that, so it broadcasts as in PyTorch. `Bm` and `Hm` divide `B` and
        `H`, and repeat by modulo: head `h` uses `h % Hm`.
    axis
        Along any but the last, or with more than four axes, ALiBi and sinks are refused, and the
        mask broadcasts to `x` as in NumPy.
    scale
        A number that is finite in f32.
    max_bias
        Turns on ALiBi, which needs a mask. With `p` the largest power of two not above `H`, the
        slope is `2^(-max_bias (h+1) / p)` for `h < p`, and else `2^(-max_bias (2(h-p)+1) / (2p))`.
    sinks
        f32, `(H,)`: one more logit for each head, unscaled, in the denominator only.
    out
        Where to write the result. It may be `x`.

    Returns
    -------
    The type and shape of `x`. A fully masked row gives zeros, where PyTorch and ggml give NaN. A
    NaN makes its row NaN.
    """
    return call(_build_along, (x, mask, sinks), (axis, scale, max_bias), out)


def _build_along(
    x: Tensor,
    mask: Tensor | None,
    sinks: Tensor | None,
    axis: Any,
    scale: Any,
    max_bias: Any,
    out: Any,
) -> Tensor:
    checks.operand("x", x, FLOATS, (1, MAX_RANK))
    along = checks.axis("axis", axis, x.ndim)
    if along == x.ndim - 1 and x.ndim <= 4:
        return _build(x, mask, sinks, scale, max_bias, out)
    if sinks is not None or checks.number("max_bias", max_bias):
        raise InvalidValue(
            f"axis is {axis} of {x.ndim}; with sinks or max_bias it must be the last of at most 4"
        )
    moved = x.swapaxes(along, -1)
    logits = moved.shape
    if x.ndim > 4:  # a node has four axes, so the first ones become one
        logits = (math.prod(checks.fixed("x", moved, *range(x.ndim - 3))), *logits[-3:])
    if mask is not None:
        checks.operand("mask", mask)
        mask = mask.broadcast_to(x.shape).swapaxes(along, -1).reshape(logits)
    rows = _build(moved.reshape(logits), mask, None, scale, 0.0, None).reshape(moved.shape)
    return CPY.node((rows.swapaxes(along, -1),), x.dtype, x.shape, out)


def _build(
    x: Tensor, mask: Tensor | None, sinks: Tensor | None, scale: Any, max_bias: Any, out: Any
) -> Tensor:
    mask = with_columns(mask, x.shape[-1])
    max_bias = check_logit_terms(x.shape, mask, sinks, max_bias)
    scale = checks.number("scale", scale)
    # Each row is read several times, so scattered ones are worth gathering first.
    sources = (*dense_rows(x, mask), sinks)
    apply = partial(SOFT_MAX.node, sources, x.dtype, x.shape, scale=scale, max_bias=max_bias)
    return into_dense_rows(apply, out)


def with_columns(mask: Tensor | None, columns: int) -> Tensor | None:
    """A mask that has one column, or no axes, repeated along the rows."""
    if mask is None or mask.shape[-1:] not in ((), (1,)):
        return mask
    return mask.broadcast_to((*mask.shape[:-1], columns))


def check_logit_terms(
    logits: Shape, mask: Tensor | None, sinks: Tensor | None, max_bias: Any
) -> float:
    """Checks what is added to logits of the given shape, and returns `max_bias`."""
    batches, heads, rows, columns = (1, 1, 1, *logits)[-4:]
    bias = checks.number("max_bias", max_bias, minimum=0)
    if mask is not None:
        checks.operand("mask", mask, (*FLOATS, BOOL), (1, 4))
        *outer, mask_rows, mask_columns = (1, 1, 1, *mask.shape)[-4:]
        checks.shape_rule("mask", mask, mask_columns == columns, f"it must have {columns} columns")
        rule = f"it must have one row or at least {rows}"
        checks.each_run("mask", mask, lambda has, n: has == 1 or has >= n, rule, mask_rows, rows)
        checks.repeats_into("mask", mask, outer, (batches, heads))
    elif bias > 0:
        raise MissingArgument(f"mask is missing; max_bias is {bias}, and ALiBi needs a mask")
    if sinks is not None:
        checks.has_shape("sinks", sinks, (heads,), (F32,))
    return bias


def alibi_slopes(heads: int, max_bias: float) -> Array:
    power = 1 << max(heads, 1).bit_length() - 1
    h = np.arange(heads)
    exponents = np.where(h < power, (h + 1) / power, (2 * (h - power) + 1) / (2 * power))
    return np.exp2(-max_bias * exponents)


def mask_values(mask: Array) -> Array:
    return np.where(mask, 0.0, -np.inf) if mask.dtype == np.bool_ else float64(mask)


def normalize(logits: Array, sinks: Array | float) -> Array:
    """Softmax in place. `sinks` broadcasts against one column; -inf stands for none."""
    top = np.maximum(logits.max(axis=-1, keepdims=True, initial=-np.inf), sinks)
    top[top == -np.inf] = 0
    logits -= top
    np.exp(logits, out=logits)
    total = logits.sum(axis=-1, keepdims=True) + np.exp(sinks - top)
    total[total == 0] = 1  # a fully masked row gives zeros
    logits /= total
    return logits


def _reference(node: Tensor, x: Array, mask: Array | None, sinks: Array | None) -> Array:
    logits = with_rank(float64(x), 4)
    _, heads, rows, _ = logits.shape
    logits *= node.params["scale"]
    if mask is not None and logits.size:
        bias = mask_values(with_rank(mask, 4)[:, :, :rows])
        slopes = alibi_slopes(heads, node.params["max_bias"])
        for b, h in np.ndindex(bias.shape[:2]):
            repeats = np.s_[b :: bias.shape[0], h :: bias.shape[1]]
            logits[repeats] += slopes[repeats[1], None, None] * bias[b, h]
    extra = -np.inf if sinks is None else float64(sinks)[:, None, None]
    return normalize(logits, extra).reshape(x.shape)


SOFT_MAX = Op("SOFT_MAX", ("x", "mask", "sinks"), _reference, in_place=("x",))
