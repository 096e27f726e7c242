"""FLASH_ATTN_EXT."""

from typing import Any

import numpy as np

from backend.dtypes import F8, F32, FLOATS, INDICES
from backend.eager import call
from backend.errors import InvalidValue
from backend.extents import Extent
from backend.ops import checks
from backend.ops.reduction.soft_max import (
    alibi_slopes,
    check_logit_terms,
    mask_values,
    normalize,
    with_columns,
)
from backend.ops.spec import Op
from backend.ops.values import chunks, float64, require_in_range, with_rank
from backend.quantized import Array, Data, Quantized
from backend.tensor import Tensor
from backend.typing import In, Out, Real, T

CACHE_FLOATS = (*FLOATS, F8)


def flash_attn_ext(
    q: In[T],
    k: In[T],
    v: In[T],
    mask: In[T] | None = None,
    *,
    scale: Real | None = None,
    max_bias: float = 0.0,
    logit_softcap: float = 0.0,
    sinks: In[T] | None = None,
    causal: bool = False,
    rows: In[T] | None = None,
    out: Out[T] = None,
) -> T:
    """Scaled dot-product attention, without forming the matrix of scores.

    A fully masked query gives zeros. On SIM0 and CPU a masked key has no effect, even if its K or V
    holds NaN, and the accuracy depends on neither the number of queries nor that of keys.

    Parameters
    ----------
    q : (B, H, Nq, Dk) or (H, Nq, Dk), float
    k, v : (Bk, Hk, Nk, Dk) and (Bk, Hk, Nk, Dv), each float or a block type
        `Bk` may be left out. They repeat by division: head `h` uses `h // (H / Hk)`.
    mask : float or bool, optional
        Added to the logits; False hides a key. It broadcasts to (B, H, Nq, Nk) as in PyTorch. It
        may also have spare rows, and heads or batches that repeat by modulo.
    scale : float
        The logits are `scale * q.k`. The default is `Dk ** -0.5`.
    max_bias : float
        ALiBi: each head's slope multiplies the mask, as in `soft_max`.
    logit_softcap : float
        A cap `c` turns each logit `s` into `c * tanh(s / c)`, before the mask.
    sinks : (H,), f32, optional
        One more logit for each head, whose value is zero.
    causal : bool
        Aligns the last query with the last key, where PyTorch aligns the first ones.
    rows : (B, N) or (N,), i32 or i64, optional
        Each batch attends to these `N` rows of `k` and `v`, in this order, and the mask has `N`
        columns. A negative entry is padding, and is hidden; one past the last row is an error.
    out : optional
        Where to write.

    Returns
    -------
    (B, Nq, H, Dv) or (Nq, H, Dv), f32. PyTorch has the heads before the queries.
    """
    params = (scale, max_bias, logit_softcap, causal)
    return call(_build, (q, k, v, mask, sinks, rows), params, out)


def check_qkv(q: Tensor, k: Tensor, v: Tensor, scale: Any) -> float:
    """Checks operands of rank 3 or 4, and returns the scale."""
    checks.operand("q", q, FLOATS, (3, 4))
    checks.operand("k", k, CACHE_FLOATS, (3, q.ndim), blocks=True)
    checks.operand("v", v, CACHE_FLOATS, (k.ndim, k.ndim), blocks=True)
    width, outer = q.shape[-1], k.shape[:-1]
    checks.shape_rule("k", k, k.shape[-1] == width, f"its head size must be q's, {width}")
    checks.repeats_into("k", k, k.shape[:-2], q.shape[:-2])
    checks.shape_rule("v", v, v.shape[:-1] == outer, f"it must start as k does, {outer}")
    if scale is not None:
        return checks.number("scale", scale)
    if isinstance(width, Extent):
        raise InvalidValue(f"scale is None; it must be given for a head size of {width}")
    return float((width or 1) ** -0.5)


def _build(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    sinks: Tensor | None,
    rows: Tensor | None,
    scale: Any,
    max_bias: Any,
    logit_softcap: Any,
    causal: Any,
    out: Any,
) -> Tensor:
    scale = check_qkv(q, k, v, scale)
    batched = q.ndim == 4
    q, k, v = (with_rank(x, 4) for x in (q, k, v))
    batches, heads, queries, _ = q.shape
    shape, keys = (batches, queries, heads, v.shape[3]), k.shape[2]
    if rows is not None:
        checks.operand("rows", rows, INDICES, (1, 2))
        keys, fits = rows.shape[-1], rows.shape[:-1] in ((), (1,), (batches,))
        checks.shape_rule("rows", rows, fits, f"it must hold one list or {batches}")
        rows = rows.broadcast_to((batches, keys))
    mask = with_columns(mask, keys)
    if out is not None and not batched:
        checks.has_shape("out", out, shape[1:])
        out = out[None]
    op = FLASH_ATTN_EXT if rows is None else FLASH_ATTN_ROWS
    result = op.node(
        (q, k, v, mask, sinks, rows)[: len(op.sources)],
        F32,
        shape,
        out,
        scale=scale,
        max_bias=check_logit_terms((batches, heads, queries, keys), mask, sinks, max_bias),
        logit_softcap=checks.number("logit_softcap", logit_softcap, minimum=0),
        causal=checks.flag("causal", causal),
    )
    return result if batched else result[0]


def listed(x: Data, rows: Array) -> Array:
    """K or V as each batch sees it through its list of rows. Padding becomes zeros."""
    require_in_range("rows", rows[rows >= 0], x.shape[2])
    result = np.zeros((len(rows), x.shape[1], rows.shape[1], x.shape[3]))
    for batch, row in enumerate(rows):
        values = x[batch * x.shape[0] // len(rows)]
        values = values.dequantize() if isinstance(values, Quantized) else values
        result[batch][:, row >= 0] = values[:, row[row >= 0]]
    return result


def _weighted_sum(weights: Array, values: Array, hidden: Array) -> Array:
    """`weights @ values`, where a hidden key adds nothing even if its value is not finite."""
    finite = np.isfinite(values)
    if finite.all():
        return np.asarray(weights @ values)
    result: Array = weights @ np.where(finite, values, 0)
    seen = (~hidden).astype(np.float64)
    for special, is_special in (np.nan, np.isnan), (np.inf, np.isposinf), (-np.inf, np.isneginf):
        result += np.where(seen @ is_special(values) > 0, special, 0)
    return result


def _reference(
    node: Tensor,
    q: Array,
    k: Data,
    v: Data,
    mask: Array | None,
    sinks: Array | None,
    rows: Array | None = None,
) -> Array:
    if rows is not None:
        k, v = listed(k, rows), listed(v, rows)
    batches, heads, queries, _ = q.shape
    keys = k.shape[2]
    result = np.zeros((batches, queries, heads, v.shape[3]))
    if not result.size or not keys:
        return result
    batch_group, head_group = batches // k.shape[0], heads // k.shape[1]
    scale, cap = node.params["scale"], node.params["logit_softcap"]
    slopes = alibi_slopes(heads, node.params["max_bias"])
    extra = np.full(heads, -np.inf) if sinks is None else float64(sinks)
    mask = with_rank(np.zeros(keys) if mask is None else mask, 4)

    for shared in np.ndindex(k.shape[:2]):
        shared_k, shared_v = float64(k[shared]), float64(v[shared])
        for lines in chunks(batch_group * head_group * queries, keys):
            # One line of logits for each batch, head and query that uses these keys.
            b, h, i = np.unravel_index(np.r_[lines], (batch_group, head_group, queries))
            b, h = b + shared[0] * batch_group, h + shared[1] * head_group
            logits = (float64(q[b, h, i]) * scale) @ shared_k.T
            if cap:
                logits = cap * np.tanh(logits / cap)
            bias = mask_values(mask[b % mask.shape[0], h % mask.shape[1], i % mask.shape[2]])
            hidden = bias == -np.inf
            if rows is not None:
                hidden |= rows[b] < 0
            if node.params["causal"]:
                hidden |= np.arange(keys) > (i + keys - queries)[:, None]
            bias *= slopes[h, None]
            logits += bias
            np.copyto(logits, -np.inf, where=hidden)
            result[b, i, h] = _weighted_sum(normalize(logits, extra[h, None]), shared_v, hidden)
    return result


FLASH_ATTN_EXT = Op("FLASH_ATTN_EXT", ("q", "k", "v", "mask", "sinks"), _reference)
# An op of its own, so that no backend which knows nothing of the list takes it for the other.
FLASH_ATTN_ROWS = Op("FLASH_ATTN_ROWS", (*FLASH_ATTN_EXT.sources, "rows"), _reference)
