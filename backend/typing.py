"""The types of the ops' arguments and results, for editors and type checkers."""

from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from backend.quantized import Array, Packed, Quantized
from backend.tensor import Tensor

# A graph tensor if any argument is one, and otherwise an array. No array satisfies the bound, so
# a call without tensors leaves T open, and it takes its default.
if TYPE_CHECKING:
    from typing_extensions import TypeVar

    T = TypeVar("T", bound=Tensor, default=Array)  # type: ignore[misc]
else:
    from typing import TypeVar

    T = TypeVar("T")


class ForeignArray(Protocol):
    """An array of another library, such as a PyTorch tensor."""

    def __dlpack__(self) -> Any: ...


# What an op reads, and what it may write to.
In: TypeAlias = T | Array | ForeignArray | Quantized | Packed | list[Any] | tuple[Any, ...] | float
Out: TypeAlias = T | Array | ForeignArray | Quantized | None
