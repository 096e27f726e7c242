"""OUT_PROD: a sum of outer products."""

from typing import Any

from backend.dtypes import F8, F32, FLOATS
from backend.eager import call
from backend.ops import checks
from backend.ops.products.reference import product
from backend.ops.spec import Op
from backend.ops.values import float64, with_rank
from backend.quantized import Array, Data
from backend.tensor import MAX_RANK, Tensor
from backend.typing import In, Out, T


def out_prod(a: In[T], b: In[T], *, out: Out[T] = None) -> T:
    """`b.T @ a` in f32: the sum of the outer products of each row of `b` with that row of `a`.

    Parameters
    ----------
    a : (Ba, Ha, k, m) float or block-type array
        Each of its outer axes divides that of `b`, and repeats by division.
    b : (B, H, k, n) float array
        Neither factor is rounded.
    out : array, optional

    Returns
    -------
    (B, H, n, m) array of f32.
    """
    return call(_build_out_prod, (a, b), (), out)


def _build_out_prod(a: Tensor, b: Tensor, out: Any) -> Tensor:
    checks.operand("a", a, (*FLOATS, F8), (2, MAX_RANK), blocks=True)
    checks.operand("b", b, FLOATS, (2, MAX_RANK))
    checks.shape_rule("b", b, b.shape[-2] == a.shape[-2], f"it must have a's {a.shape[-2]} rows")
    b = with_rank(b, a.ndim)
    checks.repeats_into("a", a, a.shape[:-2], b.shape[:-2])
    return OUT_PROD.node((a, b), F32, (*b.shape[:-2], b.shape[-1], a.shape[-1]), out)


def _out_prod_reference(node: Tensor, a: Data, b: Array) -> Array:
    return product(float64(a).mT, float64(b).mT)


OUT_PROD = Op("OUT_PROD", ("a", "b"), _out_prod_reference)
