"""Positions that are not rotary: TIMESTEP_EMBEDDING, GET_REL_POS and ADD_REL_POS."""

from functools import partial
from typing import Any

import numpy as np

from backend.dtypes import F32, FLOATS
from backend.eager import call
from backend.ops import checks
from backend.ops.layout import dense_rows, into_dense_rows
from backend.ops.spec import Op
from backend.ops.values import float64
from backend.quantized import Array
from backend.tensor import Tensor
from backend.typing import In, Out, T


def timestep_embedding(
    timesteps: In[T], dim: int, max_period: int = 10000, *, out: Out[T] = None
) -> T:
    """The sinusoidal embedding of diffusion models.

    Parameters
    ----------
    timesteps : (N,), f32
    dim : int
        With `half = dim // 2`, a row holds `half` cosines, `half` sines, and a 0 if `dim` is odd.
    max_period : int
        Angle `j` is `timestep * max_period ** (-j / half)`. It is at least 1.
    out : optional
        Where to write.

    Returns
    -------
    (N, dim), f32
    """
    return call(_build_embedding, (timesteps,), (dim, max_period), out)


def _build_embedding(timesteps: Tensor, dim: Any, max_period: Any, out: Any) -> Tensor:
    checks.operand("timesteps", timesteps, (F32,), (1, 1))
    dim = checks.count("dim", dim, 0, checks.INT32_MAX)
    max_period = checks.count("max_period", max_period, 1, checks.INT32_MAX)
    shape = (timesteps.shape[0], dim)
    return TIMESTEP_EMBEDDING.node((timesteps,), F32, shape, out, dim=dim, max_period=max_period)


def _embedding(node: Tensor, timesteps: Array) -> Array:
    half, odd = divmod(node.params["dim"], 2)
    angles = float64(timesteps)[:, None] * node.params["max_period"] ** (-np.arange(half) / half)
    return np.hstack([np.cos(angles), np.sin(angles), np.zeros((len(angles), odd))])


TIMESTEP_EMBEDDING = Op("TIMESTEP_EMBEDDING", ("timesteps",), _embedding)


def get_rel_pos(table: In[T], *, out: Out[T] = None) -> T:
    """Segment Anything's embedding of the distance from each of `n` queries to each of `n` keys.

    Parameters
    ----------
    table : (2 * n - 1, C), float
        A row for each distance. An even number of rows is refused.
    out : optional
        Where to write.

    Returns
    -------
    (n, n, C), of the table's type. `[i, j]` is `table[i - j + n - 1]`.
    """
    return call(_build_get, (table,), (), out)


def _build_get(table: Tensor, out: Any) -> Tensor:
    checks.operand("table", table, FLOATS, (2, 2))
    (rows,) = checks.fixed("table", table, 0)
    checks.shape_rule("table", table, rows % 2 == 1, "it must have an odd number of rows")
    shape = (rows // 2 + 1, rows // 2 + 1, table.shape[1])
    return into_dense_rows(partial(GET_REL_POS.node, dense_rows(table), table.dtype, shape), out)


def _get(node: Tensor, table: Array) -> Array:
    places = np.arange(len(table) // 2 + 1)
    return float64(table[places[:, None] - places + places[-1]])


GET_REL_POS = Op("GET_REL_POS", ("table",), _get)


def add_rel_pos(x: In[T], pw: In[T], ph: In[T], *, out: Out[T] = None) -> T:
    """Adds Segment Anything's relative positions to scores over a square of `n` by `n` keys.

    Parameters
    ----------
    x : (B, Qh * Qw, n * n), f32
    pw, ph : (B, Qh, Qw, n), f32
        Each query's terms for the key's column, and for its row.
    out : optional
        It may be `x`.

    Returns
    -------
    The shape of `x`, f32. Key `i * n + j` has gained `ph[..., i] + pw[..., j]`.
    """
    return call(_build_add, (x, pw, ph), (), out)


def _build_add(x: Tensor, pw: Tensor, ph: Tensor, out: Any) -> Tensor:
    checks.operand("x", x, (F32,), (3, 3))
    checks.operand("pw", pw, (F32,), (4, 4))
    checks.operand("ph", ph, (F32,), (4, 4))
    checks.shape_rule("ph", ph, ph.shape == pw.shape, f"it must be that of pw, {pw.shape}")
    height, width, side = checks.fixed("pw", pw, 1, 2, 3)
    wanted = (pw.shape[0], height * width, side * side)
    checks.shape_rule("x", x, x.shape == wanted, f"pw makes it {wanted}")
    return into_dense_rows(partial(ADD_REL_POS.node, dense_rows(x, pw, ph), F32, x.shape), out)


def _add(node: Tensor, x: Array, pw: Array, ph: Array) -> Array:
    terms = float64(ph)[..., None] + float64(pw)[..., None, :]
    result: Array = float64(x) + terms.reshape(x.shape)
    return result


ADD_REL_POS = Op("ADD_REL_POS", ("x", "pw", "ph"), _add, in_place=("x",))
