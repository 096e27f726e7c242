"""MUL_MAT_ID: a mixture of experts."""

from typing import Any

import numpy as np

from backend.dtypes import F8, F32, FLOATS, INDICES
from backend.eager import call
from backend.ops import checks
from backend.ops.products.reference import product
from backend.ops.spec import Op
from backend.ops.values import float64, require_in_range
from backend.quantized import Array, Data
from backend.tensor import Tensor
from backend.typing import In, Out, T


def mul_mat_id(w: In[T], x: In[T], ids: In[T], *, out: Out[T] = None) -> T:
    """Each token times the experts that it chose, as accurately as `mul_mat`.

    Parameters
    ----------
    w : (E, m, k) float, block-type or packed array
    x : (T, Ux, k) float array
        `Ux` divides `U`, and is usually 1 or `U`.
    ids : (T, U) i32 or i64 array
        An id of -1 gives a row of zeros, as in ggml 1.0.
    out : array, optional

    Returns
    -------
    (T, U, m) array of f32, whose entry `[t, u]` is `w[ids[t, u]] @ x[t, u % Ux]`.

    Raises
    ------
    InvalidIndex
        For any other id that is out of range.
    """
    return call(_build_mul_mat_id, (w, x, ids), (), out)


def _build_mul_mat_id(w: Tensor, x: Tensor, ids: Tensor, out: Any) -> Tensor:
    checks.operand("w", w, (*FLOATS, F8), (3, 3), blocks=True)
    checks.operand("x", x, FLOATS, (3, 3))
    checks.operand("ids", ids, INDICES, (2, 2))
    checks.shape_rule("x", x, x.shape[2] == w.shape[2], f"its rows must be w's {w.shape[2]} long")
    checks.shape_rule("ids", ids, ids.shape[0] == x.shape[0], f"it must have {x.shape[0]} rows")
    checks.repeats_into("x", x, x.shape[:2], ids.shape)
    return MUL_MAT_ID.node((w, x, ids), F32, (*ids.shape, w.shape[1]), out)


def _mul_mat_id_reference(node: Tensor, w: Data, x: Array, ids: Array) -> Array:
    chosen = ids[ids != -1]
    require_in_range("ids", chosen, w.shape[0])
    result = np.zeros((*ids.shape, w.shape[1]))
    for expert in np.unique(chosen):
        token, slot = np.nonzero(ids == expert)
        result[token, slot] = product(w[expert], float64(x[token, slot % x.shape[1]]))
    return result


MUL_MAT_ID = Op("MUL_MAT_ID", ("w", "x", "ids"), _mul_mat_id_reference, packed=("w",))
