"""FLASH_ATTN_BACK."""

from typing import Any

import numpy as np

from backend.dtypes import F32, FLOATS
from backend.eager import call
from backend.ops import checks
from backend.ops.attention.flash_attn import check_qkv
from backend.ops.reduction.soft_max import normalize
from backend.ops.spec import Op
from backend.ops.values import chunks, float64
from backend.quantized import Array
from backend.tensor import Tensor
from backend.typing import In, Out, T


def flash_attn_back(
    q: In[T],
    k: In[T],
    v: In[T],
    grad: In[T],
    *,
    scale: float | None = None,
    causal: bool = False,
    out: tuple[Out[T], Out[T], Out[T]] | None = None,
) -> tuple[T, T, T]:
    """The gradients of `flash_attn_ext`, for a call without a mask. SIM0 leaves it to CPU.

    Parameters
    ----------
    q, k, v : rank 4, float
        As given to `flash_attn_ext`. Block types are refused.
    grad : (B, Nq, H, Dv), float
        The gradient of the result.
    scale, causal
        As for `flash_attn_ext`.
    out : triple, optional
        Where to write.

    Returns
    -------
    The gradients of `q`, `k` and `v`, in f32. Those of a shared K or V sum over its users.
    """
    return call(_build, (q, k, v, grad), (scale, causal), out)


def _build(
    q: Tensor, k: Tensor, v: Tensor, grad: Tensor, scale: Any, causal: Any, out: Any
) -> tuple[Tensor, ...]:
    for name, x in {"q": q, "k": k, "v": v, "grad": grad}.items():
        checks.operand(name, x, FLOATS, (4, 4))
    scale, causal = check_qkv(q, k, v, scale), checks.flag("causal", causal)
    wanted = (q.shape[0], q.shape[2], q.shape[1], v.shape[3])
    checks.has_shape("grad", grad, wanted)
    results = [(F32, x.shape) for x in (q, k, v)]
    return FLASH_ATTN_BACK.nodes((q, k, v, grad), results, out, scale=scale, causal=causal)


def weights_of(node: Tensor, q: Array, k: Array, rows: slice) -> Array:
    """The softmax of some of one head's queries."""
    logits = float64(q[rows]) @ k.T * node.params["scale"]
    if node.params["causal"]:
        logits[np.arange(len(k)) > np.r_[rows][:, None] + len(k) - len(q)] = -np.inf
    return normalize(logits, -np.inf)


def _reference(node: Tensor, q: Array, k: Array, v: Array, grad: Array) -> tuple[Array, ...]:
    dq, dk, dv = (np.zeros(x.shape) for x in (q, k, v))
    for b, h in np.ndindex(q.shape[:2]):
        shared = b * k.shape[0] // q.shape[0], h * k.shape[1] // q.shape[1]
        keys, values = float64(k[shared]), float64(v[shared])
        for rows in chunks(q.shape[2], len(keys)):
            p, g = weights_of(node, q[b, h], keys, rows), float64(grad[b, rows, h])
            dp = g @ values.T
            ds = p * (dp - (p * dp).sum(axis=-1, keepdims=True)) * node.params["scale"]
            dq[b, h, rows] = ds @ keys
            dk[shared] += ds.T @ float64(q[b, h, rows])
            dv[shared] += p.T @ g
    return dq, dk, dv


FLASH_ATTN_BACK = Op("FLASH_ATTN_BACK", ("q", "k", "v", "grad"), _reference)
