"""ARGSORT and TOP_K. A node orders its last axis, as ggml's does; any axis is brought there."""

import operator
from typing import Any

import numpy as np

from backend import dtypes
from backend.dtypes import I32, I64, INDICES, TypeLike
from backend.eager import call
from backend.errors import InvalidType
from backend.ops import checks
from backend.ops.indexing.argmax import ARGMAX_TYPES
from backend.ops.spec import Op
from backend.ops.values import float64
from backend.quantized import Array
from backend.tensor import MAX_RANK, Tensor
from backend.typing import In, Out, T


def argsort(
    x: In[T],
    axis: int = -1,
    *,
    descending: bool = False,
    dtype: TypeLike | None = None,
    out: Out[T] = None,
) -> T:
    """The positions that put `x` in order along an axis, as `np.argsort`.

    On SIM0 and CPU the sort is stable in both directions: equal elements, among them the two
    zeros, keep their order. NaN counts as larger than everything. Other backends may order equal
    elements, and rows with NaN, in any way.

    Parameters
    ----------
    x
        Of rank 1 or more, and of a type that `argmax` takes.
    axis
        The axis to sort along.
    descending
        Whether the largest comes first.
    dtype
        Of the result: i64 by default, or i32, which ggml devices need.
    out
        Where to write the result.

    Returns
    -------
    Positions along `axis`, in the shape of `x`.
    """
    return call(_build, (x,), (None, axis, descending, dtype), out)


def top_k(
    x: In[T], k: int, axis: int = -1, *, dtype: TypeLike | None = None, out: Out[T] = None
) -> T:
    """The positions of the `k` largest elements along an axis.

    On SIM0 and CPU they are the first `k` of `argsort(x, descending=True)`. Other backends may
    give them in any order, and choose any of several equal elements. Unlike `torch.topk`, it
    returns no values.

    Parameters
    ----------
    x, axis, dtype, out
        As for `argsort`.
    k
        From 0 to the size of the axis.

    Returns
    -------
    The shape of `x`, with `k` along `axis`.
    """
    return call(_build_top_k, (x,), (k, axis, dtype), out)


def _build_top_k(x: Tensor, k: Any, axis: Any, dtype: Any, out: Any) -> Tensor:
    return _build(x, checks.count("k", k), axis, True, dtype, out)


def _build(x: Tensor, k: int | None, axis: Any, descending: Any, dtype: Any, out: Any) -> Tensor:
    checks.operand("x", x, ARGMAX_TYPES, (1, MAX_RANK))
    axis = checks.axis("axis", axis, x.ndim)
    length = x.shape[axis]
    kind = checks.out_type(out, I64, INDICES) if dtype is None else dtypes.dtype(dtype)
    if kind not in INDICES or (kind is I32 and int(length) > 1 << 31):
        raise InvalidType(f"dtype is {kind}; it must be i64, or i32 for positions below 2^31")
    if k is not None:
        checks.each_run("x", x, operator.le, f"k is {k}, more than the axis holds", k, length)
    shape = (*x.shape[:axis], length if k is None else k, *x.shape[axis + 1 :])
    if out is not None:
        checks.has_shape("out", out, shape)
        out = out.swapaxes(axis, -1)
    rows = x.swapaxes(axis, -1)
    op = ARGSORT if k is None else TOP_K
    params = {"descending": checks.flag("descending", descending)} if k is None else {}
    node = op.node((rows,), kind, (*rows.shape[:-1], shape[axis]), out, **params)
    return node.swapaxes(axis, -1)


def _sorted(x: Array, descending: bool) -> Array:
    values = x if x.dtype.kind in "iu" else float64(x)
    if descending:  # the reverse of a stable order of the reversed row
        return x.shape[-1] - 1 - _sorted(values[..., ::-1], False)[..., ::-1]
    order = np.argsort(values)  # far quicker than a stable sort, and the same without ties
    ranked = np.take_along_axis(values, order, -1)
    distinct = (ranked[..., :-1] < ranked[..., 1:]).all()
    return order if distinct else np.argsort(values, kind="stable")


ARGSORT = Op("ARGSORT", ("x",), lambda node, x: _sorted(x, node.params["descending"]))
TOP_K = Op("TOP_K", ("x",), lambda node, x: _sorted(x, True)[..., : node.shape[-1]])
