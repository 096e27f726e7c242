"""How far an element of FLASH_ATTN_EXT may be from its reference.

An output is sum(p * v). Rounding moves each p and v by a share that the types set, independently
from key to key, so the bound is that share of the sum's size.

SIM0 and CPU may lose no more than 16-bit arithmetic would, whatever the cache's type, and with an
f32 cache no more than f32's. Their sums lose nothing more for running long."""

import numpy as np

import backend
from backend.ops.attention.flash_attn import listed
from backend.ops.values import with_rank
from testops.judging.rounding import (
    FUNCTION,
    SPREAD,
    U32,
    UNIT,
    grouped_product,
    magnitude,
    partner_rounding,
    summed,
)
from testops.judging.trial import Trial
from testops.spec.values import Array

_SCORES_AT_ONCE = 2**21
_QUICK_KEYS = 4
# Twice the error of rounding to f16 has a deviation of 0.85 of its unit, against the largest key.
_STRICT_SPREAD = 4.0
_STRICT_TERMS = 128
# A key this far below the top of its mask's row has no weight, and a larger term than the second
# absorbs a score in float64 just as it does in f32.
_NEGLIGIBLE, _ABSORBING = 1e4, 1e25


def quick_bound(trial: Trial) -> Array:
    """The bound less what takes a pass over K, V or the scores."""
    bound: Array = _share(trial, quick=True) * _output_size(trial)
    return bound


def bound(trial: Trial) -> Array:
    bound: Array = _share(trial, quick=False) * (_output_size(trial) + _terms_size(trial))
    return bound


def excused(trial: Trial, actual: tuple[Array, ...]) -> tuple[Array, ...] | None:
    """NaN may leak from a masked key, as it does in ggml and PyTorch. A poisoned mxfp4 block
    holds infinities, whose sum is NaN in one order and infinite in another."""
    if trial.strict or all(np.isfinite(trial.inputs[name]).all() for name in "kv"):
        return None
    return (np.isnan(actual[0]) | (np.isinf(actual[0]) & np.isnan(trial.expected[0])),)


def _share(trial: Trial, quick: bool) -> Array:
    """The relative error of one term, for each query and head."""
    inputs, params = trial.inputs, trial.params
    types = [trial.type_of(name) for name in "qkv"]
    keys = inputs["rows"].shape[1] if "rows" in inputs else inputs["k"].shape[2]
    q = magnitude(inputs["q"], np.float64)
    k = magnitude(inputs["k"][:, :, : _QUICK_KEYS if quick else None])
    if trial.strict:
        rounding = SPREAD * U32 if types[1:] == ["f32", "f32"] else _STRICT_SPREAD * UNIT["f16"]
        slips, largest = rounding * q, k.max(axis=(0, 1, 2), initial=0)
        keys = min(keys, _STRICT_TERMS)
    else:  # blocks may be expanded to f16, and p rounded to the coarsest type
        rounding = SPREAD * max(UNIT.get(type, UNIT["f16"]) for type in types)
        slips, largest = SPREAD * partner_rounding(q, types[1], False), k.max(initial=0)
    slips += 4 * summed(q.shape[-1]) * q
    slips *= largest
    score = np.sqrt(np.einsum("bhqd,bhqd->bqh", slips, slips)) * abs(params["scale"])
    score += FUNCTION * (1 + params["logit_softcap"])
    if "sinks" in inputs:
        score += 8 * U32 * magnitude(inputs["sinks"]).max(initial=0)
    if "mask" in inputs and not quick:
        score += 8 * U32 * _largest_felt(inputs["mask"])
    share: Array = np.expm1(2 * np.minimum(score, 50)) / 2 + rounding + 2 * summed(keys)
    return share[..., None]


def _largest_felt(mask: Array) -> float:
    """The largest term of a mask whose addition to a score can move the result by its rounding."""
    terms = mask.astype(np.float32)
    felt = terms >= terms.max(axis=-1, keepdims=True, initial=-np.inf) - _NEGLIGIBLE
    sizes = magnitude(terms)
    return float(sizes.max(initial=0, where=felt & (sizes < _ABSORBING)))


def _output_size(trial: Trial) -> Array:
    """An element's own size plus the root mean square of its row."""
    size = magnitude(trial.expected[0], np.float64)
    size += np.sqrt(np.einsum("...d,...d->...", size, size) / size.shape[-1])[..., None]
    return size


def _terms_size(trial: Trial) -> Array:
    """sqrt(sum((p * v) ** 2)), which stays large where the terms cancel."""
    inputs, (expected,) = trial.inputs, trial.expected
    k, v = (listed(inputs[x], inputs["rows"]) if "rows" in inputs else inputs[x] for x in "kv")
    keys = np.nan_to_num(k.astype(np.float64), posinf=0, neginf=0).swapaxes(2, 3)
    squares = magnitude(v, np.float64) ** 2
    batches, queries, heads, _ = expected.shape
    size = np.zeros(expected.shape)
    step = max(_SCORES_AT_ONCE // max(batches * heads * keys.shape[-1], 1), 1)
    for first in range(0, queries, step):
        rows = slice(first, min(first + step, queries))
        p = _weights(trial, grouped_product(inputs["q"][:, :, rows].astype(float), keys), rows)
        size[:, rows] = np.sqrt(grouped_product(np.nan_to_num(p) ** 2, squares)).swapaxes(1, 2)
    return size


def _weights(trial: Trial, scores: Array, rows: slice) -> Array:
    inputs, params = trial.inputs, trial.params
    queries, keys = inputs["q"].shape[2], scores.shape[-1]
    scores *= params["scale"]
    if cap := params["logit_softcap"]:
        scores = cap * np.tanh(scores / cap)
    if params["causal"]:
        last = np.arange(rows.start, rows.stop)[:, None] + keys - queries
        scores[..., np.arange(keys) > last] = -np.inf
    if "rows" in inputs:
        np.copyto(scores, -np.inf, where=inputs["rows"][:, None, None] < 0)
    mask, sinks = inputs.get("mask"), inputs.get("sinks")
    if mask is not None:
        mask = with_rank(mask, 4)
        mask = mask[:, :, rows] if mask.shape[2] > 1 else mask
    shaped = backend.input("scores", scores.shape, "f32")
    node = backend.soft_max(shaped, mask, max_bias=params["max_bias"], sinks=sinks)
    return backend.reference(node, (scores, mask, sinks))[0]
