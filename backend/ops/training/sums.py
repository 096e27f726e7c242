"""REPEAT_BACK and GET_ROWS_BACK: where an element was read several times, its gradients add up."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from backend.dtypes import F32, FLOATS, I32, INDICES
from backend.eager import call
from backend.errors import InvalidValue
from backend.ops import checks
from backend.ops.spec import Op
from backend.ops.values import float64, require_in_range
from backend.quantized import Array
from backend.tensor import Tensor
from backend.typing import In, Out, T


def repeat_back(grad: In[T], shape: Sequence[int], *, out: Out[T] = None) -> T:
    """The gradient of tiling or broadcasting: the sum of all tiles of `grad` that have `shape`.

    Parameters
    ----------
    grad : f32, f16 or bf16
        The gradient of the output.
    shape : sequence of int
        The input's shape. Aligned at the end, each of its sizes divides that of `grad`.
    out : optional
        Where to write.

    Returns
    -------
    of `grad`'s type, with `shape`
    """
    return call(_build_repeat, (grad,), (shape,), out)


def get_rows_back(grad: In[T], index: In[T], rows: int, *, out: Out[T] = None) -> T:
    """The gradient of `get_rows` with respect to its matrix, as `numpy.add.at` onto zeros.

    Parameters
    ----------
    grad : any float or block type, or i32, (n, columns)
        The gradient of the output.
    index : i32 or i64, (n,)
        The rows that were read. One that is negative or not below `rows` raises `InvalidIndex`.
    rows : int
        How many rows the matrix has.
    out : optional
        Where to write.

    Returns
    -------
    f32, (rows, columns)
    """
    return call(_build_rows, (grad, index), (rows,), out)


def _build_repeat(grad: Tensor, given: Any, out: Any) -> Tensor:
    shape = checks.sizes("shape", given)
    checks.operand("grad", grad, FLOATS)
    if len(shape) > grad.ndim or min(shape, default=0) < 0:
        raise InvalidValue(f"shape is {shape}; it must be that of a tile of {grad.shape}")
    checks.repeats_into("grad", grad, shape, grad.shape)
    return REPEAT_BACK.node((grad,), grad.dtype, shape, out)


def _build_rows(grad: Tensor, index: Tensor, rows: Any, out: Any) -> Tensor:
    checks.operand("grad", grad, (*FLOATS, I32), (2, 2), blocks=True)
    checks.operand("index", index, INDICES)
    count, columns = grad.shape
    checks.shape_rule("index", index, index.shape == (count,), f"for grad it must be ({count},)")
    rows = checks.count("rows", rows, 1)
    return GET_ROWS_BACK.node((grad, index), F32, (rows, columns), out)


def _repeat_reference(node: Tensor, grad: Array) -> Array:
    tile = (1,) * (grad.ndim - node.ndim) + node.shape
    pairs = [(whole // max(n, 1), n) for n, whole in zip(tile, grad.shape, strict=True)]
    tiles = float64(grad).reshape([n for pair in pairs for n in pair])
    return np.asarray(tiles.sum(axis=tuple(range(0, tiles.ndim, 2)))).reshape(node.shape)


def _rows_reference(node: Tensor, grad: Array, index: Array) -> Array:
    require_in_range("index", index, node.shape[0])
    sums = np.zeros((node.shape[0], grad.shape[1]))
    np.add.at(sums, index, float64(grad))
    return sums


REPEAT_BACK = Op("REPEAT_BACK", ("grad",), _repeat_reference)
GET_ROWS_BACK = Op("GET_ROWS_BACK", ("grad", "index"), _rows_reference)
