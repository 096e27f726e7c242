"""Argmax, gather and scatter-max."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy import torch

import backend
from benchmarks.ops.workload import Check, Family, Workload, empty, to_torch
from testops.data.inputs import draw, storage
from testops.judging.timing import Call
from testops.spec.layout import packed
from testops.spec.values import Array, Value


def _by(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape))


@dataclass(frozen=True)
class Argmax(Workload):
    type: str
    shape: tuple[int, ...]
    axis: int

    family = Family.INDEXING

    @property
    def label(self) -> str:
        return f"argmax {self.type} {_by(self.shape)}, axis {self.axis}"

    def operands(self, rng: np.random.Generator) -> list[Value]:
        return [draw(rng, packed(self.type, self.shape))]

    def output(self) -> Array:
        return empty(self.shape[: self.axis] + self.shape[self.axis + 1 :], "i64")

    def op(self, operands: Sequence[Any], out: Any) -> Any:
        return backend.argmax(operands[0], self.axis, out=out)

    def checker(self, operands: Sequence[Any]) -> Check:
        """By value, since ggml breaks ties the other way."""
        x = operands[0]
        best = (x.astype(np.float32) if "float16" in x.dtype.name else x).max(self.axis)

        def check(index: Array) -> bool:
            chosen = np.take_along_axis(x, np.expand_dims(index, self.axis), self.axis)
            return np.array_equal(chosen.squeeze(self.axis), best)

        return check

    def torch(self, operands: Sequence[Any]) -> list[Call]:
        if self.type == "u16":  # it has no such kernel
            return []
        x = to_torch(operands[0])
        return [lambda: x.argmax(self.axis), lambda: x.max(self.axis).indices]

    def numpy(self, operands: Sequence[Any]) -> list[Call]:
        out = self.output()
        return [lambda: operands[0].argmax(self.axis, out=out)]


@dataclass(frozen=True)
class Gather(Workload):
    type: str
    shape: tuple[int, ...]
    axis: int
    count: int

    family = Family.INDEXING

    @property
    def label(self) -> str:
        return f"gather {self.type} {self.count} of {_by(self.shape)}, axis {self.axis}"

    def nbytes(self, operands: Sequence[Value]) -> int:
        return 2 * self.output().nbytes

    def operands(self, rng: np.random.Generator) -> list[Value]:
        x = draw(rng, packed(self.type, self.shape))
        return [x, rng.integers(self.shape[self.axis], size=self.count)]

    def output(self) -> Array:
        shape = (*self.shape[: self.axis], self.count, *self.shape[self.axis + 1 :])
        return empty(shape, self.type)

    def op(self, operands: Sequence[Any], out: Any) -> Any:
        return backend.gather(operands[0], operands[1], self.axis, out=out)

    def checker(self, operands: Sequence[Any]) -> Check:
        expected = np.take(operands[0], operands[1], self.axis)
        return lambda result: np.array_equal(result, expected)

    def torch(self, operands: Sequence[Any]) -> list[Call]:
        if self.type == "u16":
            return []
        x, index, out = map(to_torch, (*operands, self.output()))
        return [lambda: torch.index_select(x, self.axis, index, out=out)]

    def numpy(self, operands: Sequence[Any]) -> list[Call]:
        (x, index), out = operands, self.output()
        # The default mode would write to a temporary first.
        return [lambda: np.take(x, index, self.axis, out=out, mode="clip")]


@dataclass(frozen=True)
class ScatterMax(Workload):
    """SIM0 gives the argmax as well; the peers only give the values."""

    type: str
    shape: tuple[int, ...]
    slots: int

    family = Family.INDEXING

    @property
    def label(self) -> str:
        return f"scatter_max {self.type} {_by(self.shape)} into {self.slots}"

    def nbytes(self, operands: Sequence[Value]) -> int:
        return storage(operands[0]).nbytes

    def operands(self, rng: np.random.Generator) -> list[Value]:
        src = draw(rng, packed(self.type, self.shape))
        return [src, rng.integers(self.slots, size=self.shape[0])]

    def output(self) -> Array:
        return empty((self.slots, *self.shape[1:]), self.type)

    def op(self, operands: Sequence[Any], out: Any) -> Any:
        return backend.scatter_max(operands[0], operands[1], dim_size=self.slots)

    def checker(self, operands: Sequence[Any]) -> Check:
        """On the last column, at the slots that an index hits."""
        src, index = operands
        column = src.reshape(len(src), -1)[:, -1].astype(np.float32)
        expected = np.full(self.slots, -np.inf, np.float32)
        np.maximum.at(expected, index, column)
        hit = expected > -np.inf

        def check(result: Any) -> bool:
            values, *argmax = (
                part.reshape(self.slots, -1)[hit, -1]
                for part in (result if isinstance(result, tuple) else [result])
            )
            found = [values, *(column[rows] for rows in argmax)]
            return all(np.array_equal(each, expected[hit]) for each in found)

        return check

    def torch(self, operands: Sequence[Any]) -> list[Call]:
        src, index, out = map(to_torch, (*operands, self.output()))
        if math.prod(self.shape[1:]) == 1:
            src, out = src.view(-1), out.view(-1)
        spread = index.view(-1, *[1] * (src.ndim - 1)).expand_as(src)
        return [lambda: out.fill_(-math.inf).scatter_reduce_(0, spread, src, "amax")]

    def numpy(self, operands: Sequence[Any]) -> list[Call]:
        if self.type != "f32" or math.prod(self.shape[1:]) > 1:  # `at` is quick on vectors only
            return []
        src, index, out = operands[0].ravel(), operands[1], self.output().ravel()

        def call() -> Array:
            out.fill(-np.inf)
            np.maximum.at(out, index, src)
            return out

        return [call]
