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
        checks.has_shape(name, x, shape, (F32,))
