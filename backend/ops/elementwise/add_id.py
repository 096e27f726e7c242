"""ADD_ID: the biases of a mixture of experts."""

from typing import Any

import numpy as np

from backend.dtypes import FLOATS, INDICES
from backend.eager import call
from backend.ops import checks
from backend.ops.spec import Op
from backend.ops.values import float64, require_in_range
from backend.quantized import Array
from backend.tensor import MAX_RANK, Tensor
from backend.typing import In, Out, T


def add_id(a: In[T], b: In[T], ids: In[T], *, out: Out[T] = None) -> T:
    """`a + b[ids]`: adds to each row of `a` the bias of the expert that made it.

    Parameters
    ----------
    a
        f32, f16 or bf16, `(..., C)`; usually `(tokens, experts used, C)`, from `mul_mat_id`.
    b
        f32, f16 or bf16, `(experts, C)`.
    ids
        i32 or i64, one for each row of `a`. An id of -1 adds nothing, where NumPy would take the
        last row; any other that is out of range is an error.
    out
        Where to write the result. It may be `a`.

    Returns
    -------
    The type and shape of `a`.
    """
    return call(_build, (a, b, ids), (), out)


def _build(a: Tensor, b: Tensor, ids: Tensor, out: Any) -> Tensor:
    checks.operand("a", a, FLOATS, (1, MAX_RANK))
    checks.operand("b", b, FLOATS, (2, 2))
    checks.operand("ids", ids, INDICES)
    checks.shape_rule("b", b, b.shape[1] == a.shape[-1], f"it must have {a.shape[-1]} columns")
    checks.shape_rule("ids", ids, ids.shape == a.shape[:-1], f"it must be {a.shape[:-1]}")
    return ADD_ID.node((a, b, ids), a.dtype, a.shape, out)


def _reference(node: Tensor, a: Array, b: Array, ids: Array) -> Any:
    require_in_range("ids", ids[ids != -1], len(b))
    return float64(a) + np.vstack([float64(b), np.full((1, b.shape[1]), -0.0)])[ids]


ADD_ID = Op("ADD_ID", ("a", "b", "ids"), _reference, in_place=("a",))
