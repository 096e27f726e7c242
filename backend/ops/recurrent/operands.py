"""What the family's ops ask of their operands."""

from backend.dtypes import F32
from backend.ops import checks
from backend.tensor import Tensor
from backend.views import Shape


def floats(name: str, x: Tensor, rank: int) -> Shape:
    """The shape of `x`, which must be f32 and of this rank."""
    checks.operand(name, x, (F32,), (rank, rank))
    return x.shape


def shaped(shape: Shape, **operands: Tensor) -> None:
    """Each operand is f32 and has this shape."""
    for name, x in operands.items():
        checks.operand(name, x, (F32,))
        checks.shape_rule(name, x, x.shape == shape, f"it must be {shape}")


def in_rows(*sources: Tensor | None) -> list[Tensor | None]:
    """The sources, with a copy of each whose last axis is not contiguous, as kernels need."""
    return [
        x.copy() if x is not None and x.shape[-1] > 1 and x.strides[-1] != x.dtype.size else x
        for x in sources
    ]
