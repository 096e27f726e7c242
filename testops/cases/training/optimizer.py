"""OPT_STEP_SGD and OPT_STEP_ADAMW cases. Each updates its inputs in place, as in ggml."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import backend
from testops.cases.ranged import Ranged
from testops.data.inputs import TILE_EDGES, chance, extent
from testops.judging.rounding import FUNCTION, U32, magnitude
from testops.judging.tolerance import tolerate
from testops.judging.trial import Trial
from testops.spec.layout import Operand, tensor
from testops.spec.params import Flag, Ints, Type
from testops.spec.record import Case
from testops.spec.values import Array, Value


class OptStepSgd(Ranged):
    name = "OPT_STEP_SGD"
    params = (
        Type("type", "f32"),
        Ints("ne", (10, 5, 4, 3)),
        # Settings as in training, and both signs. Upstream draws everything from 0 to 1.
        Flag("usual", False, True),
    )
    patterned = ("grad",)
    updated: tuple[str, ...] = ("w",)
    usual_settings: tuple[float, ...] = (1e-2, 0.1)

    def inputs(self, case: Case) -> dict[str, Operand]:
        arrays = dict.fromkeys((*self.updated, "grad"), tensor("f32", *case.ne))
        return arrays | {"settings": tensor("f32", len(self.usual_settings))}

    def outputs(self, case: Case) -> dict[str, Operand]:
        return {f"new_{name}": tensor("f32", *case.ne).sharing(name) for name in self.updated}

    def ranges(self, case: Case) -> Mapping[str, tuple[float, float]]:
        return {"v": (0, 1e-6)} if case.usual else dict.fromkeys(self.inputs(case), (0, 1))

    def values(self, case: Case, rng: np.random.Generator) -> dict[str, Value]:
        usual = {"settings": np.array(self.usual_settings, np.float32)} if case.usual else {}
        return super().values(case, rng) | usual

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        return [backend.opt_step_sgd(**x, out=out["new_w"])]

    def grid(self) -> Iterator[Case]:
        return self.cases(ne=[(10, 5, 4, 3), (1026, 5, 2, 3)], usual=[False, True])

    def edges(self) -> Iterator[Case]:
        yield from self.cases(ne=[(n, 3, 1, 1) for n in (0, *TILE_EDGES)], usual=True)
        yield from self.cases(pattern=list(self.patterns), usual=True)
        yield self.case(ne=(2, 65537, 1, 1))

    def perf(self) -> Iterator[Case]:
        return self.cases(ne=(4096, 512, 1, 1), usual=True)

    def random(self, rng: np.random.Generator) -> Case:
        ne = tuple(extent(rng, high) for high in (1100, 20, 3, 3))
        return self.case(ne=ne, usual=chance(rng), pattern=self.random_pattern(rng))


class OptStepAdamw(OptStepSgd):
    name = "OPT_STEP_ADAMW"
    updated = ("w", "m", "v")
    usual_settings = (1e-3, 0.9, 0.999, 1e-8, 0.1, 1 / (1 - 0.9**3), 1 / (1 - 0.999**3))

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        return backend.opt_step_adamw(**x, out=(out["new_w"], out["new_m"], out["new_v"]))


def _sizes(trial: Trial, names: str) -> Iterator[Array]:
    return (magnitude(trial.inputs[name], np.float64) for name in names.split())


def _sgd_bound(trial: Trial) -> Array:
    w, grad, (rate, decay) = _sizes(trial, "w grad settings")
    return np.asarray(3 * U32 * (w * (1 + rate * decay) + rate * grad))


def _adamw_bound(trial: Trial) -> tuple[Array, Array, Array]:
    w, grad, m, v, settings = _sizes(trial, "w grad m v settings")
    rate, beta1, beta2, eps, decay, unbias1, unbias2 = settings
    first = beta1 * m + abs(1 - beta1) * grad
    second = beta2 * v + abs(1 - beta2) * grad * grad
    step = (
        rate * first * unbias1 / (np.sqrt(magnitude(trial.expected[2], np.float64) * unbias2) + eps)
    )
    return (
        3 * U32 * w * (1 + rate * decay) + (FUNCTION + 8 * U32) * step,
        3 * U32 * first,
        4 * U32 * second,
    )


tolerate("OPT_STEP_SGD", _sgd_bound)
tolerate("OPT_STEP_ADAMW", _adamw_bound)
