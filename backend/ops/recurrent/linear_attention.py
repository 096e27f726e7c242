"""GATED_DELTA_NET, GATED_LINEAR_ATTN, RWKV_WKV6 and RWKV_WKV7."""

import math
from typing import Any

import numpy as np

from backend.eager import call
from backend.ops import checks
from backend.ops.recurrent.operands import floats, shaped
from backend.ops.recurrent.recurrence import Recurrence, recurrent_nodes, recurrent_op, token_rows
from backend.ops.spec import Op
from backend.quantized import Array
from backend.tensor import Param, Tensor
from backend.typing import In, Out, T


def gated_delta_net(
    q: In[T],
    k: In[T],
    v: In[T],
    g: In[T],
    beta: In[T],
    state: In[T],
    *,
    snapshots: int = 1,
    out: tuple[Out[T], Out[T]] | None = None,
) -> tuple[T, T]:
    """The gated delta rule of Qwen3.5 and Kimi Linear. For each head and token::

        S = S * exp(g)
        S = S + outer(beta * (v - S @ k), k)
        y = S @ q / sqrt(size)

    Parameters
    ----------
    q, k : f32, (sequences, tokens, key_heads, size)
        They are used as given, so normalise them first. `key_heads` divides `heads`, and head `h`
        reads key head `h % key_heads`, as in ggml; Transformers repeats each key head in a run.
    v : f32, (sequences, tokens, heads, size)
        There must be a token.
    g : f32, (sequences, tokens, heads, 1 or size)
        The logarithm of the decay: one for the head, or one for each key.
    beta : f32, (sequences, tokens, heads, 1)
        How much of the difference is written.
    state : f32, (sequences, heads, size, size)
        `S` before the first token, with a row for each value and a column for each key.
    snapshots : int
        How many of the last tokens' states to return. Above 1, no size may be an extent.
    out : pair, optional
        Where to write. Its second may be `state` itself, which is then updated without a copy.

    Returns
    -------
    y : f32, like `v`
    new_state : f32, (min(snapshots, tokens) * sequences, heads, size, size)
        The states of all sequences after the last token, then after the one before, and so on.
    """
    return call(_build_delta, (q, k, v, g, beta, state), (snapshots,), out)


def gated_linear_attn(
    k: In[T],
    v: In[T],
    q: In[T],
    g: In[T],
    state: In[T],
    *,
    scale: float | None = None,
    out: tuple[Out[T], Out[T]] | None = None,
) -> tuple[T, T]:
    """Gated linear attention. For each head and token::

        S = g[:, None] * S + outer(k, v)
        y = scale * q @ S

    Parameters
    ----------
    k, v, q, g : f32, (sequences, tokens, heads, size)
        In ggml's order. `g` is the decay itself, not its logarithm. There must be a token.
    state : f32, (sequences, heads, size, size)
        `S` before the first token, with a row for each key and a column for each value.
    scale : float, optional
        By default `1 / sqrt(size)`.
    out : pair, optional
        Where to write. Its second may be `state` itself.

    Returns
    -------
    y : f32, like `v`
    new_state : f32, like `state`
    """
    return call(_build_gated, (k, v, q, g, state), (scale,), out)


def rwkv_wkv6(
    k: In[T],
    v: In[T],
    r: In[T],
    first: In[T],
    w: In[T],
    state: In[T],
    *,
    out: tuple[Out[T], Out[T]] | None = None,
) -> tuple[T, T]:
    """RWKV-6's time mixing. For each head and token::

        y = r @ (S + outer(first * k, v))
        S = w[:, None] * S + outer(k, v)

    Parameters
    ----------
    k, v, r, w : f32, (sequences, tokens, heads, size)
        `w` is the decay itself, not its logarithm. There must be a token.
    first : f32, (heads, size)
        The weight of a token in its own output.
    state : f32, (sequences, heads, size, size)
        `S` before the first token, with a row for each key and a column for each value.
    out : pair, optional
        Where to write. Its second may be `state` itself.

    Returns
    -------
    y : f32, like `v`
    new_state : f32, like `state`
    """
    return call(_build_wkv6, (k, v, r, first, w, state), (), out)


def rwkv_wkv7(
    r: In[T],
    w: In[T],
    k: In[T],
    v: In[T],
    a: In[T],
    b: In[T],
    state: In[T],
    *,
    out: tuple[Out[T], Out[T]] | None = None,
) -> tuple[T, T]:
    """RWKV-7's time mixing. For each head and token::

        S = S * w + outer(S @ a, b) + outer(v, k)
        y = S @ r

    Parameters
    ----------
    r, w, k, v, a, b : f32, (sequences, tokens, heads, size)
        `w` is the decay itself, not its logarithm. There must be a token.
    state : f32, (sequences, heads, size, size)
        `S` before the first token, with a row for each value and a column for each key.
    out : pair, optional
        Where to write. Its second may be `state` itself.

    Returns
    -------
    y : f32, like `v`
    new_state : f32, like `state`
    """
    return call(_build_wkv7, (r, w, k, v, a, b, state), (), out)


def _nodes(op: Op, sources: tuple[Tensor, ...], out: Any, **params: Param) -> tuple[Tensor, ...]:
    named = dict(zip(op.sources, sources, strict=True))
    sequences, _, heads, size = named["v"].shape
    shaped((sequences, heads, size, size), state=named["state"])
    return recurrent_nodes(op, {**named}, "v", out, **params)


def _build_delta(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, state: Tensor, count: Any, out: Any
) -> tuple[Tensor, ...]:
    sequences, tokens, heads, size = token_rows("v", v)
    key_heads = token_rows("k", k)[2]
    checks.shape_rule("k", k, heads % key_heads == 0, f"its heads must divide v's {heads}")
    shaped((sequences, tokens, key_heads, size), q=q, k=k)
    shaped((sequences, tokens, heads, 1 if floats("g", g, 4)[3] == 1 else size), g=g)
    shaped((sequences, tokens, heads, 1), beta=beta)
    return _nodes(GATED_DELTA_NET, (q, k, v, g, beta, state), out, snapshots=count)


def _build_gated(
    k: Tensor, v: Tensor, q: Tensor, g: Tensor, state: Tensor, scale: Any, out: Any
) -> tuple[Tensor, ...]:
    shaped(token_rows("v", v), k=k, q=q, g=g)
    scale = v.shape[3] ** -0.5 if scale is None else checks.number("scale", scale)
    return _nodes(GATED_LINEAR_ATTN, (k, v, q, g, state), out, scale=scale)


def _build_wkv6(
    k: Tensor, v: Tensor, r: Tensor, first: Tensor, w: Tensor, state: Tensor, out: Any
) -> tuple[Tensor, ...]:
    shaped(token_rows("v", v), k=k, r=r, w=w)
    shaped(v.shape[2:], first=first)
    return _nodes(RWKV_WKV6, (k, v, r, first, w, state), out)


def _build_wkv7(
    r: Tensor, w: Tensor, k: Tensor, v: Tensor, a: Tensor, b: Tensor, state: Tensor, out: Any
) -> tuple[Tensor, ...]:
    shaped(token_rows("v", v), r=r, w=w, k=k, a=a, b=b)
    return _nodes(RWKV_WKV7, (r, w, k, v, a, b, state), out)


def _delta(
    node: Tensor, q: Array, k: Array, v: Array, g: Array, beta: Array, state: Array
) -> Recurrence:
    q, k = (np.tile(x, (v.shape[2] // x.shape[2], 1)) for x in (q, k))
    decay = np.exp(g)
    return Recurrence(state, q / math.sqrt(v.shape[3]), k, beta * v, decay, decay * k, -beta * k)


def _gated(node: Tensor, k: Array, v: Array, q: Array, g: Array, state: Array) -> Recurrence:
    return Recurrence(state.swapaxes(2, 3), q * node.params["scale"], k, v, g, stored_by_key=True)


def _wkv6(
    node: Tensor, k: Array, v: Array, r: Array, first: Array, w: Array, state: Array
) -> Recurrence:
    return Recurrence(state.swapaxes(2, 3), r, k, v, w, bonus=first * k, stored_by_key=True)


def _wkv7(
    node: Tensor, r: Array, w: Array, k: Array, v: Array, a: Array, b: Array, state: Array
) -> Recurrence:
    return Recurrence(state, r, k, v, w, a, b)


GATED_DELTA_NET = recurrent_op("GATED_DELTA_NET", "q k v g beta state", _delta)
GATED_LINEAR_ATTN = recurrent_op("GATED_LINEAR_ATTN", "k v q g state", _gated)
RWKV_WKV6 = recurrent_op("RWKV_WKV6", "k v r first w state", _wkv6)
RWKV_WKV7 = recurrent_op("RWKV_WKV7", "r w k v a b state", _wkv7)
