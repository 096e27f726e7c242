"""SOLVE_TRI cases."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import backend
from testops.cases.ranged import Ranged
from testops.cases.recurrent.common import SIZES
from testops.data.inputs import chance, extent, plain
from testops.judging.rounding import U32, magnitude, summed
from testops.judging.tolerance import tolerate
from testops.judging.trial import Trial
from testops.spec.layout import Operand, tensor
from testops.spec.params import Flag, Ints, Type
from testops.spec.record import Case, Work, require
from testops.spec.values import Array, Value


class SolveTri(Ranged):
    name = "SOLVE_TRI"
    params = (
        Type("type", "f32"),
        Ints("ne_lhs", (10, 10, 4, 3)),
        Ints("ne_rhs", (3, 10, 4, 3)),
        Flag("nan_out", False, True),  # it changes nothing: every output starts poisoned
        # A unit diagonal over small entries, as in the delta rule. Upstream's matrices are so
        # badly conditioned that their last rows say little.
        Flag("unit", False, True),
    )
    patterned = ("b",)

    def validate(self, case: Case) -> None:
        super().validate(case)
        columns, rows, *_ = case.ne_lhs
        fits = columns == rows and case.ne_lhs[1:] == case.ne_rhs[1:]
        require(fits, "ne_lhs is square, with the rows and batches of ne_rhs")

    def inputs(self, case: Case) -> dict[str, Operand]:
        return {"a": tensor("f32", *case.ne_lhs), "b": tensor("f32", *case.ne_rhs)}

    def outputs(self, case: Case) -> dict[str, Operand]:
        return {"out": tensor("f32", *case.ne_rhs)}

    def ranges(self, case: Case) -> Mapping[str, tuple[float, float]]:
        return {"a": (-0.1, 0.1) if case.unit else (0.1, 1)}

    def values(self, case: Case, rng: np.random.Generator) -> dict[str, Value]:
        values = super().values(case, rng)
        a = np.tril(plain(values["a"]))
        if case.unit:
            a[..., np.eye(case.ne_lhs[0], dtype=bool)] = 1
        return values | {"a": a}

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        return [backend.solve_tri(x["a"], x["b"], out=out["out"])]

    def work(self, case: Case) -> Work:
        return Work(self.inputs(case)["b"].size * (case.ne_lhs[0] + 1), "flops")

    def sized(self, rows: int, columns: int, heads: int = 1, batch: int = 1, **more: Any) -> Case:
        outer = (rows, heads, batch)
        return self.case(ne_lhs=(rows, *outer), ne_rhs=(columns, *outer), **more)

    def grid(self) -> Iterator[Case]:
        for sizes in ((10, 3, 4, 3), (17, 9, 2, 4), (64, 64, 2, 2), (79, 100, 2, 1)):
            yield from (self.sized(*sizes, unit=unit) for unit in (False, True))

    def edges(self) -> Iterator[Case]:
        yield from (self.sized(n, 5, 2, unit=True) for n in (0, 2, 4, *SIZES))
        yield from (self.sized(7, n, 2, unit=True) for n in (0, 16, 32, *SIZES))
        yield from (self.sized(9, 20, unit=True, pattern=pattern) for pattern in self.patterns)
        yield from (self.sized(9, 20, 2, far=name) for name in ("a", "b", "out"))

    def perf(self) -> Iterator[Case]:
        return (self.sized(*sizes, unit=True) for sizes in ((64, 64, 8, 32), (256, 128, 4, 2)))

    def random(self, rng: np.random.Generator) -> Case:
        sizes = (extent(rng, high) for high in (100, 150, 3, 3))
        return self.sized(*sizes, unit=chance(rng), pattern=self.random_pattern(rng))


def _bound(trial: Trial) -> Array:
    """Substitution solves a system whose entries are each off by a sum's rounding (Higham 8.5)."""
    a, (x,) = np.tril(trial.inputs["a"]), trial.expected
    (inverse,) = trial.reference(b=np.broadcast_to(np.eye(a.shape[-1]), a.shape))
    residual = (summed(a.shape[-1]) + 3 * U32) * (
        magnitude(a, np.float64) @ magnitude(x, np.float64)
    )
    return np.asarray(magnitude(inverse, np.float64) @ residual)


tolerate("SOLVE_TRI", _bound)
