"""LIGHTNING_INDEXER: the scores by which sparse attention chooses its keys."""

from typing import Any

import numpy as np

from backend.dtypes import BOOL, F32, FLOATS
from backend.eager import call
from backend.ops import checks
from backend.ops.attention.flash_attn import CACHE_FLOATS
from backend.ops.reduction.soft_max import mask_values
from backend.ops.spec import Op
from backend.ops.values import chunks, float64
from backend.quantized import Array, Data
from backend.tensor import Tensor
from backend.typing import In, Out, T


def lightning_indexer(q: In[T], k: In[T], weights: In[T], mask: In[T], *, out: Out[T] = None) -> T:
    """DeepSeek's score of each key for each token: `sum(weights * max(q.k, 0)) + mask`, over heads.

    Parameters
    ----------
    q : (B, T, H, D), f32
    k : (B, N, 1, D), float or a block type
        One key serves all the heads.
    weights : (B, 1, T, H), f32
        They include any scale.
    mask : (Bm, 1, T, N), float or bool
        Batch `b` takes `b % Bm`. A hidden key scores -inf, even if it holds NaN.
    out : optional
        Where to write.

    Returns
    -------
    (B, 1, T, N), f32
    """
    return call(_build, (q, k, weights, mask), (), out)


def _build(q: Tensor, k: Tensor, weights: Tensor, mask: Tensor, out: Any) -> Tensor:
    checks.operand("q", q, (F32,), (4, 4))
    checks.operand("k", k, CACHE_FLOATS, (4, 4), blocks=True)
    checks.operand("weights", weights, (F32,), (4, 4))
    checks.operand("mask", mask, (*FLOATS, BOOL), (4, 4))
    (batches, tokens, heads, width), keys = q.shape, k.shape[1]
    for name, x, wanted in (
        ("k", k, (batches, keys, 1, width)),
        ("weights", weights, (batches, 1, tokens, heads)),
        ("mask", mask, (mask.shape[0], 1, tokens, keys)),
    ):
        checks.has_shape(name, x, wanted)
    checks.repeats_into("mask", mask, mask.shape[:1], (batches,))
    return LIGHTNING_INDEXER.node((q, k, weights, mask), F32, (batches, 1, tokens, keys), out)


def _reference(node: Tensor, q: Array, k: Data, weights: Array, mask: Array) -> Array:
    (batches, tokens, heads, _), keys = q.shape, k.shape[1]
    result = np.empty((batches, 1, tokens, keys))
    for batch in range(batches):
        columns = float64(k[batch])[:, 0].T
        for part in chunks(tokens, heads * keys):
            products = np.maximum(float64(q[batch, part]) @ columns, 0)
            scores = (float64(weights[batch, 0, part, None]) @ products)[:, 0]
            terms = mask_values(mask[batch % len(mask), 0, part])
            result[batch, 0, part] = np.where(terms == -np.inf, terms, scores + terms)
    return result


LIGHTNING_INDEXER = Op("LIGHTNING_INDEXER", ("q", "k", "weights", "mask"), _reference)
