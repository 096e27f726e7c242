"""CROSS_ENTROPY_LOSS and CROSS_ENTROPY_LOSS_BACK cases."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import backend
from backend.ops.training.loss import log_soft_max
from testops.cases.ranged import Ranged
from testops.data.inputs import TILE_EDGES, extent, plain
from testops.judging.rounding import FUNCTION, U32, UNDERFLOW, magnitude, summed
from testops.judging.tolerance import tolerate
from testops.judging.trial import Trial
from testops.spec.layout import Operand, tensor
from testops.spec.params import Ints, Type
from testops.spec.record import Case
from testops.spec.values import PATTERNS, Array, Value


class CrossEntropyLoss(Ranged):
    name = "CROSS_ENTROPY_LOSS"
    params = (Type("type", "f32"), Ints("ne", (10, 5, 4, 3), low=1))
    patterns = (*PATTERNS, "scaled", "offset")
    patterned = ("logits",)
    reach = 100.0  # of the logits, and of those whose softmax the labels are

    def inputs(self, case: Case) -> dict[str, Operand]:
        return dict.fromkeys(("logits", "labels"), tensor("f32", *case.ne))

    def outputs(self, case: Case) -> dict[str, Operand]:
        return {"out": tensor("f32")}

    def ranges(self, case: Case) -> Mapping[str, tuple[float, float]]:
        return dict.fromkeys(("logits", "labels"), (-self.reach, self.reach))

    def values(self, case: Case, rng: np.random.Generator) -> dict[str, Value]:
        values = super().values(case, rng)
        return values | {"labels": np.exp(log_soft_max(plain(values["labels"]))).astype(np.float32)}

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        return [getattr(backend, self.name.lower())(**x, out=out["out"])]

    def grid(self) -> Iterator[Case]:
        return self.cases(ne=[(10, 5, 4, 3), (30000, 1, 1, 1), (1026, 7, 2, 1)])

    def edges(self) -> Iterator[Case]:
        yield from self.cases(ne=[(n, 3, 1, 1) for n in TILE_EDGES], pattern="scaled", value=3)
        yield from self.cases(ne=(70, 9, 1, 1), pattern=list(PATTERNS))
        yield from self.cases(pattern="offset", value=[-1000, 1000])
        yield self.case(ne=(4, 65537, 1, 1))

    def perf(self) -> Iterator[Case]:
        return self.cases(ne=(32000, 64, 1, 1))

    def random(self, rng: np.random.Generator) -> Case:
        ne = tuple(extent(rng, high) for high in (1100, 20, 3, 3))
        return self.case(ne=ne, pattern=self.random_pattern(rng))


class CrossEntropyLossBack(CrossEntropyLoss):
    name = "CROSS_ENTROPY_LOSS_BACK"
    reach = 1.0

    def inputs(self, case: Case) -> dict[str, Operand]:
        return {"grad": tensor("f32", 1), **super().inputs(case)}

    def outputs(self, case: Case) -> dict[str, Operand]:
        return {"out": tensor("f32", *case.ne)}


def _logs(trial: Trial) -> tuple[Array, Array, int]:
    """The logarithms of the softmax, their errors, and the number of rows."""
    logs = log_soft_max(trial.inputs["logits"])
    # The sum's terms are off by their exponents' rounding, which averages under log(classes) units.
    of_sum = summed(logs.shape[-1]) + FUNCTION * (1 + math.log(logs.shape[-1]) / 4)
    return logs, 3 * U32 * magnitude(logs, np.float64) + of_sum, max(1, math.prod(logs.shape[:-1]))


def _loss_bound(trial: Trial) -> Array:
    logs, errors, rows = _logs(trial)
    adding = summed(logs.shape[-1]) + summed(rows) + 3 * U32
    terms = magnitude(trial.inputs["labels"]) * (errors + adding * magnitude(logs, np.float64))
    return np.asarray(terms.sum() / rows)


def _gradient_bound(trial: Trial) -> Array:
    logs, errors, rows = _logs(trial)
    difference = np.exp(logs) * errors + 3 * U32 * magnitude(trial.inputs["labels"])
    return np.asarray(
        (difference + UNDERFLOW["f32"]) * magnitude(trial.inputs["grad"].ravel()) / rows
    )


tolerate("CROSS_ENTROPY_LOSS", _loss_bound)
tolerate("CROSS_ENTROPY_LOSS_BACK", _gradient_bound)
