"""SSM_CONV and SSM_SCAN, the two halves of a Mamba layer."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from backend.dtypes import F32, I32
from backend.eager import call
from backend.errors import InvalidValue
from backend.ops import checks
from backend.ops.layout import dense_rows
from backend.ops.recurrent.operands import floats, shaped
from backend.ops.recurrent.recurrence import Recurrence, recurrent_nodes, recurrent_op, token_rows
from backend.ops.spec import Op
from backend.ops.values import float64, require_in_range
from backend.quantized import Array
from backend.tensor import Tensor
from backend.typing import In, Out, T


def ssm_conv(x: In[T], weights: In[T], *, out: Out[T] = None) -> T:
    """Slides each channel's own filter along its tokens, without padding.

    Parameters
    ----------
    x : f32, (sequences, channels, taps - 1 + tokens)
        The last `taps - 1` positions of the earlier tokens, then the new ones. That axis may not
        be an extent.
    weights : f32, (channels, taps)
        Oldest position first, as in PyTorch's `conv1d` with `groups=channels`.
    out : optional
        Where to write.

    Returns
    -------
    f32, (sequences, tokens, channels)
        Channels come last, unlike `conv1d`'s.
    """
    return call(_build_conv, (x, weights), (), out)


def ssm_scan(
    state: In[T],
    x: In[T],
    dt: In[T],
    A: In[T],
    B: In[T],
    C: In[T],
    ids: In[T] | None = None,
    *,
    snapshots: int = 1,
    out: tuple[Out[T], Out[T]] | None = None,
) -> tuple[T, T]:
    """The selective scan of Mamba 1 and 2. For each head and token::

        step = softplus(dt)
        S = S * exp(step * A) + outer(step * x, B)
        y = S @ C

    Parameters
    ----------
    state : f32, (states, heads, size, state_size)
        `S` before the first token. Without `ids` there is one for each sequence.
    x : f32, (sequences, tokens, heads, size)
        There must be a token. In Mamba 1 each channel is a head of size 1.
    dt : f32, (sequences, tokens, heads)
        With its bias added.
    A : f32, (heads, 1) for Mamba 2, or (heads, state_size) for Mamba 1
    B, C : f32, (sequences, tokens, groups, state_size)
        Each group serves a run of `heads / groups` heads.
    ids : i32, (sequences,), optional
        Which of `state` each sequence starts from. One out of range raises `InvalidIndex`.
    snapshots : int
        How many of the last tokens' states to return. Above 1, it needs Mamba 2's `A`, and no size
        may be an extent.
    out : pair, optional
        Where to write. Its second may be `state` itself.

    Returns
    -------
    y : f32, like `x`
        Without the skip connection `D * x`.
    new_state : f32, (min(snapshots, tokens) * sequences, heads, size, state_size)
        The states of all sequences after the last token, then after the one before, and so on.
    """
    return call(_build_scan, (state, x, dt, A, B, C, ids), (snapshots,), out)


def _build_conv(x: Tensor, weights: Tensor, out: Any) -> Tensor:
    sequences, channels, _ = floats("x", x, 3)
    shaped((channels, floats("weights", weights, 2)[1]), weights=weights)
    (length,), (taps,) = checks.fixed("x", x, 2), checks.fixed("weights", weights, 1)
    checks.shape_rule("weights", weights, 0 < taps <= length + 1, f"x takes 1 to {length + 1} taps")
    return SSM_CONV.node(dense_rows(x, weights), F32, (sequences, length - taps + 1, channels), out)


def _build_scan(
    state: Tensor,
    x: Tensor,
    dt: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    ids: Tensor | None,
    snapshots: Any,
    out: Any,
) -> tuple[Tensor, ...]:
    sequences, tokens, heads, size = token_rows("x", x)
    groups, state_size = token_rows("B", B)[2:]
    checks.shape_rule("B", B, heads % groups == 0, f"its groups must divide x's {heads} heads")
    shaped((sequences, tokens, groups, state_size), B=B, C=C)
    shaped((sequences, tokens, heads), dt=dt)
    shaped((heads, 1 if floats("A", A, 2)[1] == 1 else state_size), A=A)
    if A.shape[1] > 1 and checks.integer("snapshots", snapshots) > 1:
        raise InvalidValue(f"snapshots is {snapshots}; above 1, A must have shape ({heads}, 1)")
    states = sequences
    if ids is not None:
        checks.has_shape("ids", ids, (sequences,), (I32,))
        states = floats("state", state, 4)[0]
    shaped((states, heads, size, state_size), state=state)
    sources = dict(zip(SSM_SCAN.sources, (state, x, dt, A, B, C, ids), strict=True))
    return recurrent_nodes(SSM_SCAN, sources, "x", out, snapshots=snapshots)


def _conv_reference(node: Tensor, x: Array, weights: Array) -> Array:
    taps = weights.shape[1]
    if x.shape[2] < taps:
        return np.empty((len(x), 0, len(weights)))
    windows = sliding_window_view(float64(x), taps, axis=2)
    return np.asarray(np.einsum("sctw,cw->stc", windows, float64(weights)))


def _scan(
    node: Tensor, state: Array, x: Array, dt: Array, A: Array, B: Array, C: Array, ids: Array | None
) -> Recurrence:
    if ids is not None:
        require_in_range("ids", ids, len(state))
        state = state[ids]
    B, C = (np.repeat(each, x.shape[2] // each.shape[2], axis=2) for each in (B, C))
    step = np.logaddexp(0, dt)[..., None]
    return Recurrence(state, C, B, step * x, np.exp(step * A))


SSM_CONV = Op("SSM_CONV", ("x", "weights"), _conv_reference)
SSM_SCAN = recurrent_op("SSM_SCAN", "state x dt A B C ids", _scan)
