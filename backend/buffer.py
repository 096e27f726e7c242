"""The memory that a tensor is a window on."""

from typing import TYPE_CHECKING, Any, Literal

from backend import arrays
from backend.journal import Journal
from backend.packed import Unpacker
from backend.quantized import Array

if TYPE_CHECKING:
    from backend.tensor import Tensor

# "out" is the array that an eager call writes to.
type Kind = Literal["input", "constant", "state", "temporary", "out"]


class Buffer:
    """Memory that tensors share. Constants and state have their `array` from the start."""

    __slots__ = (
        "address",
        "array",
        "journal",
        "kind",
        "lender",
        "read_only",
        "root",
        "size",
        "unpacker",
        "writes",
    )

    def __init__(
        self,
        kind: Kind,
        size: int = 0,
        array: Array | None = None,
        unpacker: Unpacker | None = None,
    ) -> None:
        self.kind, self.size, self.array, self.unpacker = kind, size, array, unpacker
        self.address = 0 if array is None else arrays.address(array)
        self.read_only = kind in ("input", "constant")
        self.journal: Journal | None = None  # a leaf's
        self.lender: Any = None  # the PyTorch tensor that state lies in
        self.writes: list[Tensor] = []  # the nodes that update an intermediate, in order
        self.root: Buffer | None = None  # a leaf that an intermediate comes from; an input if any
