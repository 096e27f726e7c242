"""How far an element of FLASH_ATTN_EXT may be from its reference.

An output is sum(p * v). Rounding moves each p and v by a share that the types set, independently
from key to key, so the bound is that share of the sum's size."""

import numpy as np

import backend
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


def quick_bound(trial: Trial) -> Array:
    """The bound less what takes a pass over K, V or the scores."""
    bound: Array = _share(trial, keys=4) * _output_size(trial)
    return bound


def bound(trial: Trial) -> Array:
    bound: Array = _share(trial, trial.inputs["k"].shape[2]) * (
        _output_size(trial) + _terms_size(trial)
    )
    return bound


def excused(trial: Trial, actual: tuple[Array, ...]) -> tuple[Array, ...] | None:
    """NaN may leak from a masked key, as it does in ggml and PyTorch. A poisoned mxfp4 block
    holds infinities, whose sum is NaN in one order and infinite in another."""
    if trial.strict or all(np.isfinite(trial.inputs[name]).all() for name in "kv"):
        return None
    return (np.isnan(actual[0]) | (np.isinf(actual[0]) & np.isnan(trial.expected[0])),)


def _share(trial: Trial, keys: int) -> Array:
    """The relative error of one term, for each query and head, judged by the first `keys` keys."""
    inputs, params, strict = trial.inputs, trial.params, trial.strict
    types = [trial.type_of(name) for name in "qkv"]
    all_keys, width = inputs["k"].shape[2:]
    q = magnitude(inputs["q"], np.float64)
    slips = SPREAD * partner_rounding(q, types[1], strict) + 4 * summed(width) * q
    largest_key = magnitude(inputs["k"][:, :, :keys]).max(initial=0)
    score = np.sqrt(np.einsum("bhqd,bhqd->bqh", slips, slips)) * largest_key * abs(params["scale"])
    score += FUNCTION * (1 + params["logit_softcap"])
    for name in {"mask", "sinks"} & inputs.keys():
        score += 8 * U32 * magnitude(inputs[name][..., :keys]).max(initial=0)
    # Blocks may be expanded to f16, and p rounded to the coarsest type.
    unit = max(UNIT.get(type, UNIT["f16"]) for type in types)
    share: Array = np.expm1(2 * np.minimum(score, 50)) / 2 + SPREAD * unit + 2 * summed(all_keys)
    return share[..., None]


def _output_size(trial: Trial) -> Array:
    """An element's own size plus the root mean square of its row."""
    size = magnitude(trial.expected[0], np.float64)
    size += np.sqrt(np.einsum("...d,...d->...", size, size) / size.shape[-1])[..., None]
    return size


def _terms_size(trial: Trial) -> Array:
    """sqrt(sum((p * v) ** 2)), which stays large where the terms cancel."""
    inputs, (expected,) = trial.inputs, trial.expected
    keys = np.nan_to_num(inputs["k"].astype(np.float64), posinf=0, neginf=0).swapaxes(2, 3)
    squares = magnitude(inputs["v"], np.float64) ** 2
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
    mask, sinks = inputs.get("mask"), inputs.get("sinks")
    if mask is not None:
        mask = with_rank(mask, 4)
        mask = mask[:, :, rows] if mask.shape[2] > 1 else mask
    shaped = backend.input("scores", scores.shape, "f32")
    node = backend.soft_max(shaped, mask, max_bias=params["max_bias"], sinks=sinks)
    return backend.reference(node, (scores, mask, sinks))[0]
