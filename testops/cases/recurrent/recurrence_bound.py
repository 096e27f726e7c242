"""The bound of the linear recurrences.

Carrying worst cases from token to token would grow without limit where the true errors die out. So
the errors go through the recurrence itself, as more rows of the state: some rows take each token's
rounding with random signs, and a copy of the state takes the bias that a computed decay may have.
"""

from typing import NamedTuple

import numpy as np

import backend
from backend.ops.recurrent.recurrence import Recurrence, recurrence_of, snapshots_of
from testops.judging.rounding import SPREAD, U32, UNDERFLOW, magnitude, summed
from testops.judging.tolerance import tolerate
from testops.judging.trial import Trial
from testops.spec.values import Array

_SAMPLES = 16
_STEP = 3 * U32  # the roundings that one token makes in an element of the state
_VALUE = 8 * U32  # of a value times its gain and its key
_EXP_BIAS = 2 * U32  # a gate that stays the same makes the same error at each token


class _Slack(NamedTuple):
    """What a token's terms may be off by: shares of the decay, and an amount of each value."""

    decay: Array
    bias: Array
    value: Array


def _slack(trial: Trial, r: Recurrence) -> _Slack:
    none = np.zeros_like(r.value[..., :1])
    if trial.node.op not in ("GATED_DELTA_NET", "SSM_SCAN"):
        return _Slack(none, none, none)
    exponent = magnitude(np.log(r.decay))
    slack = _Slack(2 * U32 * (1 + exponent), none + _EXP_BIAS, none)
    if trial.node.op == "SSM_SCAN" and not trial.strict:
        # log(1 + exp(dt)) is good to a unit of 1, however small the step.
        rate, x = magnitude(trial.inputs["A"]), magnitude(trial.inputs["x"])
        return _Slack(slack.decay, slack.bias + U32 * rate, U32 * x)
    return slack


def _finite(x: Array) -> Array:
    return np.nan_to_num(x, nan=0, posinf=0, neginf=0).astype(np.float32)


def _bounds(trial: Trial) -> tuple[Array, Array]:
    sources = (trial.inputs.get(name) for name in backend.OPS[trial.node.op].sources)
    r = recurrence_of(trial.node, *sources)
    slack, snapshots = _slack(trial, r), snapshots_of(trial.node)
    tokens, (rows, keys) = r.value.shape[1], r.state.shape[2:]

    # Rows share their samples, so each is first brought to one size.
    sizes = np.maximum(magnitude(r.state).max(axis=3), magnitude(r.value).max(axis=1))
    sizes = np.maximum(sizes, UNDERFLOW["f32"])[..., None]
    by_token = sizes[:, None, :, :, 0]
    r = r._replace(state=r.state / sizes, value=r.value / by_token)
    r = Recurrence._make(_finite(x) if isinstance(x, np.ndarray) else x for x in r)
    value_noise = (_VALUE * np.abs(r.value) + slack.value / by_token).max(axis=3, keepdims=True)
    added_noise = _finite(value_noise * np.abs(r.key))
    kept_noise = _finite((_STEP + slack.decay) * np.abs(r.decay))

    stack = np.zeros((*r.state.shape[:2], 2 * rows + _SAMPLES, keys), np.float32)
    own, biased, noise = slice(rows), slice(rows, 2 * rows), slice(2 * rows, None)
    stack[:, :, own], held = r.state, np.abs(r.state)
    signs = np.random.default_rng(0).choice(
        np.array([-1, 1], np.float32), (tokens, _SAMPLES, keys + 1)
    )
    y_bound, state_bounds = np.empty(r.value.shape), []
    for t in range(tokens):
        value, query = r.value[:, t, :, :, None], r.query[:, t, :, :, None]
        earlier = stack
        stack[:, :, biased] += slack.bias[:, t, :, None].astype(np.float32) * stack[:, :, own]
        stack = r.carried(stack, t)
        stack[:, :, own] += value * r.key[:, t, :, None]
        fresh = held.max(axis=2) * kept_noise[:, t] + added_noise[:, t]
        if r.probe is not None and r.recall is not None:
            probed = (held @ np.abs(r.probe[:, t, :, :, None])).max(axis=2)
            recalled = probed * r.recall[:, t]
            fresh += _VALUE * np.abs(recalled)
            stack[:, :, noise] += summed(keys) / SPREAD * signs[t, :, -1:] * recalled[:, :, None]
        stack[:, :, noise] += signs[t, :, :-1] * fresh[:, :, None]

        before, held = held, np.abs(stack[:, :, own])
        read, terms = stack, held
        if r.bonus is not None:
            read, terms = earlier, before + np.abs(value * r.bonus[:, t, :, None])
        error = (summed(keys) + _STEP) * terms + np.abs(read[:, :, biased])
        y_bound[:, t] = (error @ np.abs(query) + _spread(read[:, :, noise] @ query))[..., 0]
        if t >= tokens - snapshots:
            state_bounds.append((np.abs(stack[:, :, biased]) + _spread(stack[:, :, noise])) * sizes)
    return y_bound * by_token, r.stored(state_bounds, snapshots)


def _spread(samples: Array) -> Array:
    return np.asarray(SPREAD * np.sqrt(np.square(samples, dtype=float).mean(axis=2, keepdims=True)))


def _unpromised_snapshots(trial: Trial, outputs: tuple[Array, ...]) -> tuple[Array, ...] | None:
    """With more tokens than snapshots, ggml's header promises only the last state."""
    y, states = (np.zeros(each.shape, bool) for each in outputs)
    if trial.strict or outputs[0].shape[1] <= snapshots_of(trial.node):
        return None
    states[len(y) :] = True
    return y, states


tolerate("GATED_DELTA_NET", _bounds, excused=_unpromised_snapshots)
tolerate("SSM_SCAN GATED_LINEAR_ATTN RWKV_WKV6 RWKV_WKV7", _bounds)
