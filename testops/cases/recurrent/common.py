"""What the records of the recurrences share."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from testops.cases.ranged import Ranged
from testops.data.inputs import plain
from testops.spec.layout import Operand, packed
from testops.spec.params import Flag, Int
from testops.spec.record import Case, Work, require
from testops.spec.values import PATTERNS, Array, Value

INPLACE = Flag("inplace", False, True)  # the new state replaces the old
# On both sides of a vector, of a strip of the state, and of the size that halves the strip.
SIZES = [1, 3, 8, 17, 33, 65, 129]


def size(name: str, default: int, later: bool = False) -> Int:
    return Int(name, default, later, low=1)


def unit_rows(x: Value) -> Array:
    rows = plain(x)
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-6))


class Recurrent(Ranged):
    patterns: tuple[str, ...] = (*PATTERNS, "nan")
    axes = ("sequence", "token or head", "head or row", "column")
    values_name = "v"  # the input that `out` is like
    flops = 5  # for each token and element of the state

    def validate(self, case: Case) -> None:
        super().validate(case)
        require(not case.inplace or case.params.get("K", 1) == 1, "inplace needs K=1")

    def values_shape(self, case: Case) -> tuple[int, ...]:
        return self.inputs(case)[self.values_name].shape

    def outputs(self, case: Case) -> dict[str, Operand]:
        state = self.inputs(case)["state"]
        count = min(case.params.get("K", 1), case.n_seq_tokens) * case.n_seqs
        states = (
            state.sharing("state") if case.inplace else packed("f32", (count, *state.shape[1:]))
        )
        return {"out": packed("f32", self.values_shape(case)), "new_state": states}

    def work(self, case: Case) -> Work:
        if case.n_seq_tokens == 1:
            return super().work(case)
        return Work(self.flops * self.inputs(case)["state"].size * case.n_seq_tokens, "flops")

    def common_edges(self, **small: Any) -> Iterator[Case]:
        """The patterns, working in place, and far-apart rows, on a small shape."""
        yield from self.cases(**small, n_seq_tokens=[1, 9], n_seqs=2, pattern=list(self.patterns))
        yield from self.cases(**small, n_seq_tokens=[1, 2, 9], n_seqs=2, inplace=True)
        yield from self.cases(**small, n_seq_tokens=5, n_seqs=2, far=[self.values_name, "out"])
