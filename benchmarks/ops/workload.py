"""What the benchmark needs to know of a piece of work."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import Any

import numpy as np

import backend
from testops.data.inputs import storage
from testops.judging.timing import Call
from testops.spec.values import Array, Value

Check = Callable[[Any], bool]


class Family(StrEnum):
    SOFTMAX = "softmax"
    ATTENTION = "attention"
    QUANTIZED = "quantized"  # with integer matmul
    FLOAT = "float"
    INDEXING = "indexing"


class Workload(ABC):
    """Operands go by position. Weights, which may be packed or rotated, come first."""

    packs = False

    @property
    @abstractmethod
    def family(self) -> Family: ...

    @property
    @abstractmethod
    def label(self) -> str: ...

    @property
    def flops(self) -> int:
        """0 for work that is rated in bytes."""
        return 0

    @property
    def limit(self) -> str:
        """The type of the multiply-adds that bound it, or "read"."""
        return "read"

    def nbytes(self, operands: Sequence[Value]) -> int:
        """What has to be read and written."""
        return sum(storage(x).nbytes for x in (*operands, self.output()))

    @abstractmethod
    def operands(self, rng: np.random.Generator) -> list[Value]: ...

    @abstractmethod
    def output(self) -> Array:
        """A new array for the result. Each contender that can writes into one of its own."""

    @abstractmethod
    def op(self, operands: Sequence[Any], out: Any) -> Any:
        """The call, on arrays or on graph tensors."""

    @abstractmethod
    def checker(self, operands: Sequence[Any]) -> Check: ...

    def ggml(self, operands: Sequence[Any]) -> backend.Tensor:
        node: backend.Tensor = self.op([*map(backend.constant, operands)], self.output())
        return node

    def torch(self, operands: Sequence[Any]) -> list[Call]:
        """The ways that a skilled user would try. The fastest counts."""
        return []

    def numpy(self, operands: Sequence[Any]) -> list[Call]:
        return []

    def sample_checker(self, operands: Sequence[Any], part: Any, max_nmse: float) -> Check:
        """Compares `result[part]` with the reference for these operands, cut down to that part."""
        node = self.op([*map(backend.constant, operands)], None)
        expected = backend.compile(node, ["CPU"]).run().astype(np.float64)

        def check(result: Array) -> bool:
            error = result[part].astype(np.float64) - expected
            return bool(np.sum(error**2) <= max_nmse * np.sum(expected**2))

        return check


def empty(shape: Sequence[int], type: str) -> Array:
    return np.empty(shape, backend.dtype(type).numpy)


def to_torch(array: Array) -> Any:
    import torch

    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_numpy(result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple(map(to_numpy, result))
    if isinstance(result, np.ndarray | np.generic):
        return np.asarray(result)
    return (result.float() if "float16" in str(result.dtype) else result).numpy()
