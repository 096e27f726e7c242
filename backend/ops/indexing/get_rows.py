"""GET_ROWS, which is ggml's batched lookup."""

from typing import Any

import numpy as np

from backend.dtypes import F8, F32, FLOATS, I32, INDICES
from backend.eager import call
from backend.ops import checks
from backend.ops.spec import Op
from backend.ops.values import float64, require_in_range
from backend.quantized import Array, Data, Quantized
from backend.tensor import Tensor
from backend.typing import In, Out, T


def get_rows(x: In[T], index: In[T], *, out: Out[T] = None) -> T:
    """Chosen rows of each matrix of `x`, as in an embedding.

    Parameters
    ----------
    x : (B, H, R, C) float, i32 or block-type array
        Lower ranks work too, down to (R, C).
    index : (B, H, N) i32 or i64 array
        Its outer axes and those of `x` broadcast.
    out : array, optional

    Returns
    -------
    (B, H, N, C) array of f32, or of i32 for an `x` of i32.

    Raises
    ------
    InvalidIndex
        For an index that is too large or, unlike in `gather`, negative.
    """
    return call(_build_get_rows, (x, index), (), out)


def _build_get_rows(x: Tensor, index: Tensor, out: Any) -> Tensor:
    checks.operand("x", x, (*FLOATS, F8, I32), (2, 4), blocks=True)
    checks.operand("index", index, INDICES, (1, 3))
    outer = checks.broadcast(index.shape[:-1], x.shape[:-2])
    fits = all(n in (1, whole) for n, whole in zip(x.shape[-3::-1], outer[::-1], strict=False))
    checks.shape_rule("index", index, fits, f"its outer axes must be x's, {x.shape[:-2]}")
    x, index = x.broadcast_to(outer + x.shape[-2:]), index.broadcast_to(outer + index.shape[-1:])
    dtype = I32 if x.dtype is I32 else F32
    return GET_ROWS.node((x, index), dtype, (*index.shape, x.shape[-1]), out)


def _get_rows_reference(node: Tensor, x: Data, index: Array) -> Array:
    require_in_range("index", index, x.shape[-2])
    chosen = (*np.indices(index.shape, sparse=True)[:-1], index)
    if isinstance(x, Quantized):
        return float64(Quantized(x.raw[chosen], x.dtype))
    return x[chosen] if node.dtype is I32 else float64(x[chosen])


GET_ROWS = Op("GET_ROWS", ("x", "index"), _get_rows_reference)
