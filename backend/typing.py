"""The types of the ops' arguments and results, for editors and type checkers."""

from typing import TYPE_CHECKING, Any, TypeAlias

from backend.extents import Size
from backend.packed import Packed
from backend.quantized import Array, Quantized
from backend.tensor import ForeignArray as ForeignArray, Tensor

# A graph tensor if any argument is one, and otherwise an array. No array satisfies the bound, so
# a call without tensors leaves T open, and it takes its default.
if TYPE_CHECKING:
    from typing_extensions import TypeVar

    T = TypeVar("T", bound=Tensor, default=Array)  # type: ignore[misc]
else:
    from typing import TypeVar

    T = TypeVar("T")


# What an op reads, and what it may write to.
In: TypeAlias = (
    T | Array | ForeignArray | Quantized | Packed | list[Any] | tuple[Any, ...] | float | Size
)
Out: TypeAlias = T | Array | ForeignArray | Quantized | None
# A real parameter, which in a graph may depend on extents.
Real: TypeAlias = float | Size
