"""FLASH_ATTN_EXT."""

from typing import Any

import numpy as np

from backend.dtypes import F32, FLOATS
from backend.eager import call
from backend.errors import InvalidValue
from backend.ops import checks
from backend.ops.reduction.soft_max import alibi_slopes, check_logit_terms, mask_values, normalize
from backend.ops.spec import Op
from backend.ops.values import chunks, float64, with_rank
from backend.quantized import Array, Data
from backend.tensor import Tensor
from backend.views import Extent


def flash_attn_ext(
    q: Any,
    k: Any,
    v: Any,
    mask: Any = None,
    *,
    scale: float | None = None,
    max_bias: float = 0.0,
    logit_softcap: float = 0.0,
    sinks: Any = None,
    causal: bool = False,
    out: Any = None,
) -> Any:
    """`q (B, H, Nq, Dk)`, `k (Bk, Hk, Nk, Dk)` and `v (Bk, Hk, Nk, Dv)` give `(B, Nq, H, Dv)`."""
    return call(_build, (q, k, v, mask, sinks), (scale, max_bias, logit_softcap, causal), out)


def _build(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    sinks: Tensor | None,
    scale: Any,
    max_bias: Any,
    logit_softcap: Any,
    causal: Any,
    out: Any,
) -> Tensor:
    checks.operand("q", q, FLOATS, (4, 4))
    checks.operand("k", k, FLOATS, (4, 4), blocks=True)
    checks.operand("v", v, FLOATS, (4, 4), blocks=True)
    batches, heads, queries, width = q.shape
    checks.shape_rule("k", k, k.shape[3] == width, f"its head size must be q's, {width}")
    checks.repeats_into("k", k, k.shape[:2], (batches, heads))
    checks.shape_rule("v", v, v.shape[:3] == k.shape[:3], f"it must start as k does, {k.shape[:3]}")
    if scale is None and isinstance(width, Extent):
        raise InvalidValue(f"scale is None; it must be given for a head size of {width}")
    return FLASH_ATTN_EXT.node(
        (q, k, v, mask, sinks),
        F32,
        (batches, queries, heads, v.shape[3]),
        out,
        scale=(width or 1) ** -0.5 if scale is None else checks.number("scale", scale),
        max_bias=check_logit_terms((batches, heads, queries, k.shape[2]), mask, sinks, max_bias),
        logit_softcap=checks.number("logit_softcap", logit_softcap, minimum=0),
        causal=checks.flag("causal", causal),
    )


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
    node: Tensor, q: Array, k: Data, v: Data, mask: Array | None, sinks: Array | None
) -> Array:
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
        for rows in chunks(batch_group * head_group * queries, keys):
            # One line of logits for each batch, head and query that uses these keys.
            b, h, i = np.unravel_index(np.r_[rows], (batch_group, head_group, queries))
            b, h = b + shared[0] * batch_group, h + shared[1] * head_group
            logits = (float64(q[b, h, i]) * scale) @ shared_k.T
            if cap:
                logits = cap * np.tanh(logits / cap)
            bias = mask_values(mask[b % mask.shape[0], h % mask.shape[1], i % mask.shape[2]])
            hidden = bias == -np.inf
            if node.params["causal"]:
                hidden |= np.arange(keys) > (i + keys - queries)[:, None]
            bias *= slopes[h, None]
            logits += bias
            np.copyto(logits, -np.inf, where=hidden)
            result[b, i, h] = _weighted_sum(normalize(logits, extra[h, None]), shared_v, hidden)
    return result


FLASH_ATTN_EXT = Op("FLASH_ATTN_EXT", ("q", "k", "v", "mask", "sinks"), _reference)
