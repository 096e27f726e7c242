"""The Walsh-Hadamard transform, which ggml writes as a MUL_MAT with a hint."""

from functools import lru_cache
from typing import Any

import numpy as np

from backend import arrays
from backend.dtypes import F32, FLOATS
from backend.eager import call
from backend.errors import InvalidValue, MissingArgument
from backend.ops import checks
from backend.ops.movement.copy import CPY
from backend.ops.products.matmul import build_mul_mat
from backend.quantized import Array
from backend.tensor import Tensor
from backend.typing import In, Out, T

_LARGEST_MATRIX = 1 << 10  # 4 MiB; longer rows take two products with smaller matrices


def hadamard(x: In[T], *, out: Out[T] = None) -> T:
    """The orthonormal Walsh-Hadamard transform of each row of `x`, which is its own inverse.

    As in ggml, it is a MUL_MAT with Sylvester's matrix over the root of its size, and a hint on
    which SIM0 takes the fast transform. A row of more than 1,024 is transformed in pieces of that
    length, which a second MUL_MAT combines.

    Parameters
    ----------
    x : float array
        The length of its rows is a fixed power of two, up to 2^20.
    out : array, optional
        Where to write.

    Returns
    -------
    An array of f32, in the shape of `x`.
    """
    if x is None:
        raise MissingArgument("x is missing")
    shape = x.shape if isinstance(x, Tensor) else arrays.readable("x", x).shape
    size = shape[-1] if shape else 0
    if type(size) is not int or size.bit_count() != 1 or size > _LARGEST_MATRIX**2:
        raise InvalidValue(
            f"x has shape {shape}; its last axis must be a fixed power of two, up to 2^20"
        )
    if size <= _LARGEST_MATRIX:
        return hinted_product(x, size, out)
    matrices = _sylvester(size // _LARGEST_MATRIX), _sylvester(_LARGEST_MATRIX)
    return call(_build_in_pieces, (*matrices, x), (), out)


def hinted_product(x: In[T], size: int, out: Out[T]) -> T:
    """The transform as ggml's one node, whose matrix takes `4 * size**2` bytes."""
    return call(_build_hinted, (_sylvester(size), x), (), out)


@lru_cache(4)
def _sylvester(size: int) -> Array:
    matrix = np.full((1, 1), size**-0.5, np.float32)
    while len(matrix) < size:
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    matrix.flags.writeable = False
    return matrix


def _build_hinted(w: Tensor, x: Tensor, out: Any) -> Tensor:
    node = build_mul_mat(w, x, out)
    node.params = {**node.params, "hadamard": True}
    return node


def _build_in_pieces(across: Tensor, within: Tensor, x: Tensor, out: Any) -> Tensor:
    """Sylvester's matrix is the Kronecker product of two smaller ones."""
    checks.operand("x", x, FLOATS)
    shape = (*x.shape[:-1], across.shape[0], within.shape[0])
    if out is not None:
        checks.has_shape("out", out, x.shape, (F32,))
        out = out.reshape(shape)
    pieces = _build_hinted(within, x.reshape(shape), None)
    turned = _build_hinted(across, pieces.mT.copy(), None)
    return CPY.node((turned.mT,), F32, shape, out).reshape(x.shape)
