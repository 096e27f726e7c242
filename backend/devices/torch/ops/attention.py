"""Attention, and the ops that encode positions."""

import math
from functools import partial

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
from backend.ops.attention.rotation import pair_positions, pair_slices, rotation


@computes("FLASH_ATTN_EXT FLASH_ATTN_ROWS")
def _attention(p: Params, out: T, q: T, k: T, v: T, mask: T, sinks: T, rows: T = None) -> T:
    q, k, v = (grouped(x.float(), q.shape[:1]) for x in (q, k, v))
    if rows is not None:
        index = rows.clamp(min=0).long()[:, None, :, None]
        k, v = (x.take_along_dim(index, 2) for x in (k, v))
    queries, keys = q.shape[2], k.shape[2]
    bias = None if mask is None else logit_bias(p, mask, (*q.shape[:3], keys)).float()
    if rows is not None:
        padding = torch.where(rows < 0, -math.inf, 0.0)[:, None, None]
        bias = padding if bias is None else bias + padding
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


def _rope(direction: int, p: Params, out: T, x: T, positions: T, factors: T) -> T:
    frequencies, gain = rotation(p, None if factors is None else factors.cpu().numpy())
    rates = torch.from_numpy(direction * frequencies).to(x.device, torch.float32)
    angles = pair_positions(p, positions) * rates
    cos, sin = angles.cos() * gain, angles.sin() * gain
    first, second = pair_slices(p)
    a, b = x[..., first], x[..., second]
    out[..., first], out[..., second] = a * cos - b * sin, a * sin + b * cos
    for rest in slice(first.start), slice(second.stop, None):
        out[..., rest] = x[..., rest]
    return out


computes("ROPE")(partial(_rope, 1))
computes("ROPE_BACK")(partial(_rope, -1))


@computes("FLASH_ATTN_BACK")
def _attention_back(p: Params, dq: T, dk: T, dv: T, q: T, k: T, v: T, grad: T) -> T:
    plain = {**p, "max_bias": 0.0, "logit_softcap": 0.0}
    with torch.inference_mode(False), torch.enable_grad():
        leaves = [x.float().clone().requires_grad_() for x in (q, k, v)]
        result = _attention(plain, None, leaves[0], leaves[1], leaves[2], None, None, None)
        return torch.autograd.grad(result, leaves, grad.float().clone())


@computes("LIGHTNING_INDEXER")
def _indexer(p: Params, out: T, q: T, k: T, weights: T, mask: T) -> T:
    products = torch.einsum("bthd,bnd->bthn", q, k[:, :, 0].float()).relu_()
    scores = (weights.transpose(1, 2) @ products).transpose(1, 2)
    return scores + logit_bias({"max_bias": 0}, mask, out.shape)


@computes("DIAG_MASK_INF")
def _diag_mask_inf(p: Params, out: T, x: T) -> T:
    past = torch.ones(x.shape[-2:], dtype=torch.bool, device=x.device).tril_(p["n_past"])
    return torch.where(past, x, -math.inf)


@computes("DIAG_MASK_ZERO")
def _diag_mask_zero(p: Params, out: T, x: T) -> T:
    return x.tril(p["n_past"])


@computes("TIMESTEP_EMBEDDING")
def _timestep_embedding(p: Params, out: T, timesteps: T) -> T:
    half, odd = divmod(p["dim"], 2)
    exponents = torch.arange(half, device=out.device) * (-math.log(p["max_period"]) / max(half, 1))
    angles = timesteps[:, None] * exponents.exp()
    return F.pad(torch.cat([angles.cos(), angles.sin()], 1), (0, odd))


@computes("GET_REL_POS")
def _get_rel_pos(p: Params, out: T, table: T) -> T:
    places = torch.arange(len(out), device=out.device)
    return table[places[:, None] - places + len(out) - 1]


@computes("ADD_REL_POS")
def _add_rel_pos(p: Params, out: T, x: T, pw: T, ph: T) -> T:
    square = x.reshape(*pw.shape, pw.shape[-1])
    return (square + ph[..., None]).add_(pw[..., None, :]).reshape(x.shape)
