"""SOLVE_TRI: a lower triangular system, as in the chunked form of the delta rule."""

from typing import Any

from backend.dtypes import F32
from backend.eager import call
from backend.ops import checks
from backend.ops.layout import dense_rows
from backend.ops.recurrent.operands import shaped
from backend.ops.spec import Op
from backend.ops.values import float64
from backend.quantized import Array
from backend.tensor import MAX_RANK, Tensor
from backend.typing import In, Out, T


def solve_tri(a: In[T], b: In[T], *, out: Out[T] = None) -> T:
    """Solves `tril(a) @ x = b`, as `torch.linalg.solve_triangular(a, b, upper=False)`.

    Parameters
    ----------
    a : f32, (..., n, n)
        What lies above the diagonal is not read. A zero on it gives infinities or NaN.
    b : f32, (..., n, columns)
        With the same leading axes as `a`; they do not broadcast.
    out : optional
        Where to write.

    Returns
    -------
    f32, like `b`
    """
    return call(_build, (a, b), (), out)


def _build(a: Tensor, b: Tensor, out: Any) -> Tensor:
    checks.operand("b", b, (F32,), (2, MAX_RANK))
    shaped((*b.shape[:-1], b.shape[-2]), a=a)
    return SOLVE_TRI.node(dense_rows(a, b), F32, b.shape, out)


def _reference(node: Tensor, a: Array, b: Array) -> Array:
    factors, x = float64(a), float64(b)
    for row in range(x.shape[-2]):
        x[..., row, :] -= (factors[..., row, None, :row] @ x[..., :row, :])[..., 0, :]
        x[..., row, :] /= factors[..., row, row, None]
    return x


SOLVE_TRI = Op("SOLVE_TRI", ("a", "b"), _reference)
