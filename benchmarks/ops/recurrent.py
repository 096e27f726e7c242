"""The delta net and Mamba 2's scan, on one sequence."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import backend
from benchmarks.ops.workload import Check, Family, Workload, empty, within
from testops.data.inputs import storage, uniform
from testops.spec.values import Value

_CHECKED_TOKENS = 16
_MAX_NMSE = 1e-7


@dataclass(frozen=True)
class Recurrence(Workload):
    """Each head has a state of `size` x `state_size`."""

    heads: int
    size: int
    state_size: int
    tokens: int

    type = "f32"
    family = Family.RECURRENT
    limit = "f32"

    @property
    def _cells(self) -> int:
        return self.tokens * self.heads * self.size * self.state_size

    @property
    def _sizes(self) -> str:
        return f"{self.heads} heads of {self.size} x {self.state_size}, n {self.tokens}"

    def _per_token(self, rng: np.random.Generator, low: float, high: float, *shape: int) -> Any:
        return uniform(rng, "f32", (1, self.tokens, *shape), low, high)

    def _state(self, rng: np.random.Generator) -> Any:
        return uniform(rng, "f32", (1, self.heads, self.size, self.state_size))

    def nbytes(self, operands: Sequence[Value]) -> int:
        return sum(storage(x).nbytes for x in (*operands, *self.output()))

    def output(self) -> Any:
        y = empty((1, self.tokens, self.heads, self.size), "f32")
        return y, empty((1, self.heads, self.size, self.state_size), "f32")

    @abstractmethod
    def _first_tokens(self, operands: Sequence[Any]) -> list[Any]: ...

    def checker(self, operands: Sequence[Any]) -> Check:
        y, _ = self.op([*map(backend.constant, self._first_tokens(operands))], None)
        expected = backend.compile(y, ["CPU"]).run()
        return lambda result: within(result[0][:, :_CHECKED_TOKENS], expected, _MAX_NMSE)

    def ggml(self, operands: Sequence[Any]) -> Any:
        """ggml leaves both results in one tensor, from which it is spared the copies."""
        return self.op([*map(backend.constant, operands)], None)


class DeltaNet(Recurrence):
    @property
    def label(self) -> str:
        return f"gated_delta_net {self._sizes}"

    @property
    def flops(self) -> int:
        return 7 * self._cells

    def operands(self, rng: np.random.Generator) -> list[Value]:
        reach = self.size**-0.5  # keys longer than 1 would make the state grow
        q, k, v = (self._per_token(rng, -r, r, self.heads, self.size) for r in (reach, reach, 1))
        g, beta = (self._per_token(rng, *ends, self.heads, 1) for ends in ((-0.5, 0), (0, 1)))
        return [q, k, v, g, beta, self._state(rng)]

    def op(self, operands: Sequence[Any], out: Any) -> Any:
        return backend.gated_delta_net(*operands, out=out)

    def _first_tokens(self, operands: Sequence[Any]) -> list[Any]:
        return [*(x[:, :_CHECKED_TOKENS] for x in operands[:-1]), operands[-1]]


class SsmScan(Recurrence):
    @property
    def label(self) -> str:
        return f"ssm_scan {self._sizes}"

    @property
    def flops(self) -> int:
        return 5 * self._cells

    def operands(self, rng: np.random.Generator) -> list[Value]:
        x = self._per_token(rng, -1, 1, self.heads, self.size)
        dt = self._per_token(rng, -3, -1, self.heads)
        b, c = (self._per_token(rng, -1, 1, 1, self.state_size) for _ in range(2))
        return [self._state(rng), x, dt, uniform(rng, "f32", (self.heads, 1), -1, 0), b, c]

    def op(self, operands: Sequence[Any], out: Any) -> Any:
        return backend.ssm_scan(*operands, out=out)

    def _first_tokens(self, operands: Sequence[Any]) -> list[Any]:
        state, x, dt, a, b, c = operands
        x, dt, b, c = (each[:, :_CHECKED_TOKENS] for each in (x, dt, b, c))
        return [state, x, dt, a, b, c]
