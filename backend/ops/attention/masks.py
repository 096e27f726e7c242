"""The ops that hide scores: DIAG_MASK_INF, DIAG_MASK_ZERO and TOP_K_MASK."""

from functools import partial
from typing import Any

import numpy as np

from backend.dtypes import F32, FLOATS, I32
from backend.eager import call
from backend.ops import checks
from backend.ops.layout import dense_rows, into_dense_rows
from backend.ops.spec import Op
from backend.ops.values import float64, with_rank
from backend.quantized import Array
from backend.tensor import MAX_RANK, Tensor
from backend.typing import In, Out, T


def diag_mask_inf(x: In[T], n_past: int = 0, *, out: Out[T] = None) -> T:
    """Hides the future: row `i` keeps its columns up to `n_past + i`, and has -inf in the others.

    Parameters
    ----------
    x : (..., rows, columns), float
    n_past : int
        The keys before the first query, like NumPy's `k` in `tril`. It must not be negative.
    out : optional
        It may be `x`.

    Returns
    -------
    The shape and type of `x`.
    """
    return call(_build_diagonal, (x,), (DIAG_MASK_INF, n_past), out)


def diag_mask_zero(x: In[T], n_past: int = 0, *, out: Out[T] = None) -> T:
    """As `diag_mask_inf`, with zeros in the place of -inf. It is that op's gradient."""
    return call(_build_diagonal, (x,), (DIAG_MASK_ZERO, n_past), out)


def _build_diagonal(x: Tensor, op: Op, n_past: Any, out: Any) -> Tensor:
    checks.operand("x", x, FLOATS, (2, MAX_RANK))
    n_past = checks.count("n_past", n_past, 0, checks.INT32_MAX)
    return into_dense_rows(partial(op.node, dense_rows(x), x.dtype, x.shape, n_past=n_past), out)


def _diagonal(node: Tensor, x: Array) -> Array:
    rows, columns = x.shape[-2:]
    past = np.arange(columns) <= np.arange(rows)[:, None] + node.params["n_past"]
    return np.where(past, float64(x), {"DIAG_MASK_INF": -np.inf, "DIAG_MASK_ZERO": 0}[node.op])


DIAG_MASK_INF = Op("DIAG_MASK_INF", ("x",), _diagonal, in_place=("x",))
DIAG_MASK_ZERO = Op("DIAG_MASK_ZERO", ("x",), _diagonal, in_place=("x",))


def top_k_mask(
    mask: In[T],
    top_k: In[T],
    score: In[T] | None = None,
    blocks: In[T] | None = None,
    extra: In[T] | None = None,
    *,
    out: Out[T] = None,
) -> T:
    """The mask of sparse attention: `mask` at the cells that each row keeps, and -inf elsewhere.

    A pick or a cell that is out of range, or negative, is skipped.

    Parameters
    ----------
    mask : (..., N), float
        Its rows repeat by modulo into those of `top_k`.
    top_k : (..., K), i32, up to rank 4
        Each row's picks.
    score : (..., P), f32, optional
        A pick counts only where its score is above -inf.
    blocks : (P, M), i32, optional
        The cells that each pick stands for. Without it, a pick is a cell.
    extra : (..., E), i32, optional
        Cells that each row keeps in any case.
    out : optional
        Where to write.

    Returns
    -------
    (..., N), with the rows of `top_k` and the type of `mask`.
    """
    operands = (mask, top_k, score, blocks, extra)
    return call(_build_top_k, operands, (), out)


def _build_top_k(
    mask: Tensor,
    top_k: Tensor,
    score: Tensor | None,
    blocks: Tensor | None,
    extra: Tensor | None,
    out: Any,
) -> Tensor:
    checks.operand("top_k", top_k, (I32,), (1, 4))
    checks.operand("mask", mask, FLOATS, (1, top_k.ndim))
    rows = top_k.shape[:-1]
    checks.repeats_into("mask", mask, mask.shape[:-1], rows)
    for name, x, dtype in (("score", score, F32), ("extra", extra, I32)):
        if x is not None:
            checks.operand(name, x, (dtype,), (1, 4))
            checks.shape_rule(name, x, x.shape[:-1] == rows, f"it must start as top_k does, {rows}")
    if blocks is not None:
        checks.operand("blocks", blocks, (I32,), (2, 2))
        fits = score is None or score.shape[-1] == blocks.shape[0]
        checks.shape_rule("blocks", blocks, fits, "it must have a row for each score of a row")
    sources = (mask, top_k, score, blocks, extra)
    apply = partial(TOP_K_MASK.node, sources, mask.dtype, (*rows, mask.shape[-1]))
    return into_dense_rows(apply, out)


def _top_k(
    node: Tensor,
    mask: Array,
    top_k: Array,
    score: Array | None,
    blocks: Array | None,
    extra: Array | None,
) -> Array:
    mask, keys = with_rank(float64(mask), top_k.ndim), mask.shape[-1]
    choices = len(blocks) if blocks is not None else keys if score is None else score.shape[-1]
    result = np.full((*top_k.shape[:-1], keys), -np.inf)
    for row in np.ndindex(top_k.shape[:-1]):
        picks = top_k[row][(top_k[row] >= 0) & (top_k[row] < choices)]
        if score is not None:
            picks = picks[score[row][picks] > -np.inf]
        cells = picks if blocks is None else blocks[picks].ravel()
        if extra is not None:
            cells = np.append(cells, extra[row])
        cells = cells[(cells >= 0) & (cells < keys)]
        result[row][cells] = mask[tuple(map(int.__mod__, row, mask.shape, strict=False))][cells]
    return result


TOP_K_MASK = Op("TOP_K_MASK", ("mask", "top_k", "score", "blocks", "extra"), _top_k)
