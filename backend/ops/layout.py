"""Copies for the kernels that need the elements of each row to be adjacent."""

from collections.abc import Callable

from backend.ops.movement.copy import CPY
from backend.tensor import Tensor


def _has_dense_rows(x: Tensor) -> bool:
    return x.shape[-1] <= 1 or x.strides[-1] == x.dtype.size


def dense_rows[Source: Tensor | None](*sources: Source) -> list[Source | Tensor]:
    """The sources, with a copy in the place of each whose rows are scattered."""
    return [x if x is None or _has_dense_rows(x) else x.copy() for x in sources]


def into_dense_rows(apply: Callable[[Tensor | None], Tensor], out: Tensor | None) -> Tensor:
    """The node that `apply(out)` makes, or if the rows of `out` are scattered, a copy into it."""
    result = apply(out)
    if _has_dense_rows(result):
        return result
    return CPY.node((apply(None),), result.dtype, result.shape, out)
