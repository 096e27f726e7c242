"""Attention, and the ops that encode positions."""

import math

import numpy as np
import torch
import torch.nn.functional as F

from backend.devices.torch.common import (
    Params,
    T,
    computes,
    grouped,
    logit_bias,
    with_sinks,
)
from backend.ops.attention.rope import rotation


@computes("FLASH_ATTN_EXT")
def _attention(p: Params, out: T, q: T, k: T, v: T, mask: T, sinks: T) -> T:
    q, k, v = (grouped(x.float(), q.shape[:1]) for x in (q, k, v))
    queries, keys = q.shape[2], k.shape[2]
    bias = None if mask is None else logit_bias(p, mask, (*q.shape[:3], keys)).float()
    fused = sinks is None and not p["logit_softcap"]
    # PyTorch's causal flag aligns the first query with the first key.
    flagged = p["causal"] and fused and bias is None and queries == keys
    if p["causal"] and not flagged and queries > 1:
        future = q.new_full((queries, keys), -math.inf).triu_(keys - queries + 1)
        bias = future if bias is None else bias + future
    if fused:
        return F.scaled_dot_product_attention(
            q, k, v, bias, is_causal=flagged, scale=p["scale"], enable_gqa=True
        ).transpose(1, 2)
    logits = q @ grouped(k, q.shape[:2]).mT * p["scale"]
    if cap := p["logit_softcap"]:
        logits = torch.tanh(logits / cap) * cap
    if bias is not None:
        logits += bias
    weights = logits.softmax(-1) if sinks is None else with_sinks(logits, sinks)
    return (weights @ grouped(v, q.shape[:2])).transpose(1, 2)


@computes("ROPE")
def _rope(p: Params, out: T, x: T, positions: T, factors: T) -> T:
    frequencies, gain = rotation(p, None if factors is None else factors.cpu().numpy())
    angles = positions[:, None, None] * torch.from_numpy(frequencies).to(x.device, torch.float32)
    cos, sin = angles.cos() * gain, angles.sin() * gain
    n = p["n_dims"]
    first, second = np.s_[: n // 2, n // 2 : n] if p["neox"] else np.s_[:n:2, 1:n:2]
    a, b = x[..., first], x[..., second]
    out[..., first], out[..., second] = a * cos - b * sin, a * sin + b * cos
    out[..., n:] = x[..., n:]
    return out
