"""How far an element of FLASH_ATTN_EXT may be from its reference.

An output is sum(p * v). Rounding moves each p and v by a share that the types set, independently
from key to key, so the bound is that share of the sum's size."""

import numpy as np

import backend
from testops.inputs import Array
from testops.op import Trial
from testops.rounding import (
    FUNCTION,
    SPREAD,
    U32,
    UNIT,
    grouped_product,
    magnitude,
    partner_rounding,
    summed,
)

_SCORES_AT_ONCE = 2**21


def quick_bound(trial: Trial) -> Array:
    """The bound less what takes a pass over K, V or the scores."""
    bound: Array = _share(trial, keys=4) * _output_size(trial)
    return bound


def bound(trial: Trial) -> Array:
    bound: Array = _share(trial, trial.case.kv) * (_output_size(trial) + _terms_size(trial))
    return bound


def _share(trial: Trial, keys: int) -> Array:
    """The relative error of one term, for each query and head, judged by the first `keys` keys."""
    case, inputs, _, strict = trial
    q = magnitude(inputs["q"], np.float64)
    slips = SPREAD * partner_rounding(q, case.type_K, strict) + 4 * summed(case.hsk) * q
    largest_key = magnitude(inputs["k"][:, :, :keys]).max(initial=0)
    score = np.sqrt(np.einsum("bhqd,bhqd->bqh", slips, slips)) * largest_key * case.hsk**-0.5
    score += FUNCTION * (1 + case.logit_softcap)
    for name in {"mask", "sinks"} & inputs.keys():
        score += 8 * U32 * magnitude(inputs[name][..., :keys]).max(initial=0)
    # Blocks may be expanded to f16, and p rounded to the coarsest type.
    unit = max(UNIT.get(type, UNIT["f16"]) for type in (case.type_Q, case.type_K, case.type_V))
    share: Array = np.expm1(2 * np.minimum(score, 50)) / 2 + SPREAD * unit + 2 * summed(case.kv)
    return share[..., None]


def _output_size(trial: Trial) -> Array:
    """An element's own size plus the root mean square of its row."""
    size = magnitude(trial.expected[0], np.float64)
    size += np.sqrt(np.einsum("...d,...d->...", size, size) / size.shape[-1])[..., None]
    return size


def _terms_size(trial: Trial) -> Array:
    """sqrt(sum((p * v) ** 2)), which stays large where the terms cancel."""
    case, inputs, (expected,), _ = trial
    keys = np.nan_to_num(inputs["k"].astype(np.float64), posinf=0, neginf=0).swapaxes(2, 3)
    squares = magnitude(inputs["v"], np.float64) ** 2
    batches, queries, heads, _ = expected.shape
    size = np.zeros(expected.shape)
    step = max(_SCORES_AT_ONCE // max(batches * heads * case.kv, 1), 1)
    for first in range(0, queries, step):
        rows = slice(first, min(first + step, queries))
        p = _weights(trial, grouped_product(inputs["q"][:, :, rows].astype(float), keys), rows)
        size[:, rows] = np.sqrt(grouped_product(np.nan_to_num(p) ** 2, squares)).swapaxes(1, 2)
    return size


def _weights(trial: Trial, scores: Array, rows: slice) -> Array:
    case, inputs, _, _ = trial
    scores *= case.hsk**-0.5
    if case.logit_softcap:
        scores = case.logit_softcap * np.tanh(scores / case.logit_softcap)
    if case.causal:
        last = np.arange(rows.start, rows.stop)[:, None] + case.kv - case.nb
        scores[..., np.arange(case.kv) > last] = -np.inf
    mask, sinks = inputs["mask"][:, :, rows] if case.mask else None, inputs.get("sinks")
    shaped = backend.input("scores", scores.shape, "f32")
    node = backend.soft_max(shaped, mask, max_bias=case.max_bias, sinks=sinks)
    return backend.reference(node, (scores, mask, sinks))[0]
