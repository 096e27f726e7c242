"""The types of the ops' arguments and results, for editors and type checkers."""

from typing import Any, TypeVar

from backend.extents import Size
from backend.packed import Packed
from backend.quantized import Array, Quantized
from backend.tensor import ForeignArray as ForeignArray, Number, Tensor

# A graph tensor if any argument is one, and otherwise an array. No array satisfies the bound, so
# a call without tensors leaves T open, and it takes its default.
T = TypeVar("T", bound=Tensor, default=Array)  # type: ignore[misc]


# What an op reads, and what it may write to.
type In[U] = (
    U | Array | ForeignArray | Quantized | Packed | list[Any] | tuple[Any, ...] | range | Real
)
type Out[U] = U | Array | ForeignArray | Quantized | None
# A real parameter, which in a graph may depend on extents.
type Real = Number | Size
