"""What the benchmark needs to know of a piece of work."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from enum import StrEnum
from functools import cache
from typing import Any

import numpy as np
lazy import torch

import backend
from backend.devices.sim.extension import lib
from benchmarks.ik.ops import Node, Source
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
    RECURRENT = "recurrent"


# The families whose mean is the headline: PyTorch and NumPy have no recurrences.
HEADLINE = tuple(family for family in Family if family is not Family.RECURRENT)


class Workload(ABC):
    """Operands go by position. Weights, which may be packed or rotated, come first."""

    type: str  # of the weights, the cache or the elements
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

    def ik(self, operands: Sequence[Any]) -> Node | None:
        return None

    def torch(self, operands: Sequence[Any]) -> list[Call]:
        """The ways that a skilled user would try. The fastest counts."""
        return []

    def numpy(self, operands: Sequence[Any]) -> list[Call]:
        return []

    def sample_checker(self, operands: Sequence[Any], part: Any, max_nmse: float) -> Check:
        """Compares `result[part]` with the reference for these operands, cut down to that part."""
        node = self.op([*map(backend.constant, operands)], None)
        expected = backend.compile(node, ["CPU"]).run()
        return lambda result: within(result[part], expected, max_nmse)


def within(actual: Array, expected: Array, max_nmse: float) -> bool:
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    return bool(np.sum((actual - expected) ** 2) <= max_nmse * np.sum(expected**2))


def to_ik(value: Value) -> Source:
    data = np.ascontiguousarray(storage(value)).view(np.uint8).ravel()
    return Source(backend.dtype(value.dtype).number, value.shape, data)


def empty(shape: Sequence[int], type: str) -> Array:
    return np.empty(shape, backend.dtype(type).numpy)


@cache
def pytorch() -> Any:
    """With SIM0's number of threads. Importing it takes seconds, which many rows can spare."""
    torch.set_num_threads(lib.sim_default_threads())
    return torch


def to_torch(array: Array) -> Any:
    torch = pytorch()
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_numpy(result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple(map(to_numpy, result))
    if isinstance(result, np.ndarray | np.generic):
        return np.asarray(result)
    return (result.float() if "float16" in str(result.dtype) else result).numpy()
