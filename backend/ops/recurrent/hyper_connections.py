"""DSV4_HC_PRE, DSV4_HC_POST and DSV4_HC_COMB: DeepSeek V4's residual of several streams."""

from typing import Any

import numpy as np

from backend.dtypes import F32
from backend.eager import call
from backend.ops import checks
from backend.ops.layout import dense_rows
from backend.ops.recurrent.operands import floats, shaped
from backend.ops.spec import Op
from backend.ops.values import float64
from backend.quantized import Array
from backend.tensor import Tensor
from backend.typing import In, Out, T

STREAMS = 4  # of DSV4_HC_COMB
FIRST_CELL = 2 * STREAMS  # a row of mixes starts with the logits of `pre` and `post`
MIXES = FIRST_CELL + STREAMS**2


def dsv4_hc_pre(
    x: In[T], weights: In[T], *, gated: bool = False, scale: float = 1.0, out: Out[T] = None
) -> T:
    """Merges the residual streams into a layer's input: `scale * sum(weights * x)` over streams.

    Parameters
    ----------
    x : f32, (tokens, streams, width)
    weights : f32, (tokens, streams), or like `x` if `gated`
    gated : bool
        Whether the weights are `sigmoid(weights)`, one for each element.
    scale : float
        Multiplies the result.
    out : optional
        Where to write.

    Returns
    -------
    f32, (tokens, width)
    """
    return call(_build_pre, (x, weights), (gated, scale), out)


def dsv4_hc_post(
    x: In[T], residual: In[T], post: In[T], comb: In[T] | None = None, *, out: Out[T] = None
) -> T:
    """Adds a layer's output to the streams: for each token, `outer(post, x) + comb.T @ residual`.

    Parameters
    ----------
    x : f32, (tokens, width)
    residual : f32, (tokens, streams, width)
    post : f32, (tokens, streams)
    comb : f32, (tokens, streams, streams), optional
        How much of each stream (a row) goes to each (a column). By default each keeps its own.
    out : optional
        Where to write.

    Returns
    -------
    f32, like `residual`
    """
    return call(_build_post, (x, residual, post, comb), (), out)


def dsv4_hc_comb(
    mixes: In[T],
    scale: In[T],
    base: In[T],
    *,
    eps: float = 1e-6,
    n_iter: int = 20,
    out: Out[T] = None,
) -> T:
    """The `comb` of `dsv4_hc_post` for four streams, balanced by Sinkhorn's iteration.

    The last 16 of `mixes * scale[2] + base` are a matrix. Its rows' softmax, plus `eps`, is divided
    by its columns' sums, and then `n_iter - 1` times by its rows' and its columns'.

    Parameters
    ----------
    mixes : f32, (tokens, 24)
    scale : f32, (3,) or longer
    base : f32, (24,)
    eps : float
        Also added to each sum. It must not be negative.
    n_iter : int
        From 1 to 65,536.
    out : optional
        Where to write.

    Returns
    -------
    f32, (tokens, 4, 4)
    """
    return call(_build_comb, (mixes, scale, base), (eps, n_iter), out)


def _build_pre(x: Tensor, weights: Tensor, gated: Any, scale: Any, out: Any) -> Tensor:
    tokens, streams, width = floats("x", x, 3)
    gated, scale = checks.flag("gated", gated), checks.number("scale", scale)
    shaped(x.shape if gated else (tokens, streams), weights=weights)
    return DSV4_HC_PRE.node(
        dense_rows(x, weights), F32, (tokens, width), out, scale=scale, gated=gated
    )


def _build_post(x: Tensor, residual: Tensor, post: Tensor, comb: Tensor | None, out: Any) -> Tensor:
    tokens, streams, width = floats("residual", residual, 3)
    shaped((tokens, width), x=x)
    shaped((tokens, streams), post=post)
    if comb is not None:
        shaped((tokens, streams, streams), comb=comb)
    return DSV4_HC_POST.node((*dense_rows(x, residual), post, comb), F32, residual.shape, out)


def _build_comb(
    mixes: Tensor, scale: Tensor, base: Tensor, eps: Any, n_iter: Any, out: Any
) -> Tensor:
    tokens = floats("mixes", mixes, 2)[0]
    shaped((tokens, MIXES), mixes=mixes)
    shaped((MIXES,), base=base)
    checks.shape_rule("scale", scale, floats("scale", scale, 1)[0] >= 3, "it must have 3 numbers")
    checks.fixed("scale", scale, 0)
    eps, n_iter = checks.number("eps", eps, minimum=0), checks.count("n_iter", n_iter, 1, 1 << 16)
    shape = (tokens, STREAMS, STREAMS)
    return DSV4_HC_COMB.node(
        dense_rows(mixes, scale, base), F32, shape, out, eps=eps, n_iter=n_iter
    )


def _pre_reference(node: Tensor, x: Array, weights: Array) -> Array:
    given = float64(weights)
    factors = 1 / (1 + np.exp(-given)) if node.params["gated"] else given[..., None]
    return np.asarray((factors * x).sum(axis=1) * node.params["scale"])


def _post_reference(
    node: Tensor, x: Array, residual: Array, post: Array, comb: Array | None
) -> Array:
    kept = residual if comb is None else float64(comb).swapaxes(1, 2) @ float64(residual)
    return np.asarray(float64(post)[:, :, None] * x[:, None] + kept)


def _comb_reference(node: Tensor, mixes: Array, scale: Array, base: Array) -> Array:
    eps, n_iter = node.params["eps"], node.params["n_iter"]
    assert isinstance(n_iter, int)
    logits = (float64(mixes) * scale[2] + base)[:, FIRST_CELL:].reshape(-1, STREAMS, STREAMS)
    cells: Array = np.exp(logits - logits.max(axis=2, keepdims=True))
    cells = cells / cells.sum(axis=2, keepdims=True) + eps
    for axis in (1, *(2, 1) * (n_iter - 1)):
        cells /= cells.sum(axis=axis, keepdims=True) + eps
    return cells


DSV4_HC_PRE = Op("DSV4_HC_PRE", ("x", "weights"), _pre_reference)
DSV4_HC_POST = Op("DSV4_HC_POST", ("x", "residual", "post", "comb"), _post_reference)
DSV4_HC_COMB = Op("DSV4_HC_COMB", ("mixes", "scale", "base"), _comb_reference)
