"""Cases of the ops that fold axes away, such as SUM, and of CUMSUM."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import backend
from backend.ops.reduction.family import ROWS, Row, lines
from testops.cases.rowwise import Rowwise, strided
from testops.data.inputs import uniform
from testops.judging.carry import monotone
from testops.judging.rounding import U32, magnitude, summed
from testops.judging.tolerance import tolerate
from testops.judging.trial import Trial
from testops.spec.layout import Operand, tensor
from testops.spec.params import Flag, Int, Ints, Param, Type
from testops.spec.record import Case, require
from testops.spec.values import Array, Value

_SHAPE = Type("type", "f32"), Ints("ne", (10, 5, 4, 3))
_DIM = Int("dim", 0, later=True, high=3)  # the axis, counted from the innermost


class _Sums(Rowwise):
    patterns = (*Rowwise.patterns, "offset")

    def edges(self) -> Iterator[Case]:
        yield from super().edges()
        # Whole numbers sum exactly in any order, so one that is lost from a long row shows.
        long = [(n, 2, 1, 1) for n in (1025, 4097, 65537)]
        yield from self.cases(ne=long, pattern="ties")
        yield self.case(ne=(200001, 1, 1, 1), pattern="offset", value=100)


class OverAll(_Sums):
    params: tuple[Param, ...] = (
        *_SHAPE,
        Ints("permute", (0, 0, 0, 0), later=True),
        Flag("slice", False, later=True),
    )
    variants: Sequence[Mapping[str, Any]] = (
        {},
        {"slice": True},
        *({"permute": order} for order in ((0, 2, 1, 3), (0, 3, 2, 1), (1, 0, 2, 3))),
        {"permute": (2, 0, 1, 3), "slice": True},
    )

    def __init__(self, name: str, row: Row) -> None:
        self.name, self.function = name, getattr(backend, row.name)

    def validate(self, case: Case) -> None:
        super().validate(case)
        require(not case.slice or case.ne[3], "slice needs ne[3] of at least 1")

    def order(self, case: Case) -> Sequence[int]:
        return case.permute if any(case.permute) else (0, 1, 2, 3)

    def inputs(self, case: Case) -> dict[str, Operand]:
        x = tensor(case.type, *case.ne)
        if case.slice:  # every other head of all batches but the first
            batch, head, *inner = x.strides
            x = x.view((*case.ne[:2], case.ne[2] // 2, case.ne[3] - 1), batch)
            x = x._replace(strides=(batch, 2 * head, *inner))
        return {"x": x.permute(self.order(case))}

    def outputs(self, case: Case) -> dict[str, Operand]:
        return {"out": tensor(case.type, 1, 1, 1, 1)}

    def draw(self, case: Case, rng: np.random.Generator, operand: Operand) -> Value:
        if case.pattern == "uniform" and self.name != "SUM_ROWS":
            return uniform(rng, operand.type, operand.shape, -0.9, 1.1)
        return super().draw(case, rng, operand)

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        axis = 3 - case.dim if "dim" in case.params else None
        return [self.function(x["x"], axis, keepdims=True, out=out["out"])]


class OverRows(OverAll):
    params = (*_SHAPE, Flag("permute", False), Flag("slice", False), _DIM)
    variants = (
        *({"permute": permute, "slice": part} for permute in (0, 1) for part in (0, 1)),
        *({"dim": dim, "slice": dim == 2} for dim in (1, 2, 3)),
    )

    def order(self, case: Case) -> Sequence[int]:
        return (0, 2, 3, 1) if case.permute else (0, 1, 2, 3)

    def outputs(self, case: Case) -> dict[str, Operand]:
        ne = list(self.inputs(case)["x"].shape[::-1])
        ne[case.dim] = 1
        return {"out": tensor(case.type, *ne)}

    def edges(self) -> Iterator[Case]:
        yield from super().edges()
        yield from self.cases(ne=[(1100, 131, 1, 1), (5, 30001, 1, 1), (3, 700, 2, 1)], dim=1)

    def perf(self) -> Iterator[Case]:
        yield from super().perf()
        yield self.case(ne=(8, 512, 1, 1))
        yield self.case(ne=(4096, 512, 1, 1), dim=1)


class Cumsum(_Sums):
    name = "CUMSUM"
    params = (*_SHAPE, _DIM, Flag("v", False, later=True), Flag("inplace", False, later=True))
    variants = (
        *({"v": v, "inplace": inplace} for v in (0, 1) for inplace in (0, 1)),
        *({"dim": dim, "inplace": dim == 2} for dim in (1, 2, 3)),
    )

    def inputs(self, case: Case) -> dict[str, Operand]:
        return {"x": strided(case, case.ne)}

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        return [backend.cumsum(x["x"], 3 - case.dim, out=out["out"])]


def _sum_bound(trial: Trial, x: Array, terms: int, fold: Callable[[Array], Array]) -> Array:
    """No partial sum exceeds that of the magnitudes. Ours are f64, and others' may be f32."""
    sizes = magnitude(x, np.float64)
    if trial.strict:
        return fold(sizes) * summed(terms + 1, "f64")
    if np.array_equal(x, np.rint(x)) and sizes.sum() <= 2**24:  # only a mean's division rounds
        return magnitude(trial.expected[0], np.float64) * (2 * U32)
    return fold(sizes) * summed(terms + 1)


def _fold_bound(trial: Trial) -> Array:
    x = lines(trial.node, trial.inputs["x"])
    return np.asarray(_sum_bound(trial, x, x.shape[-1], ROWS[trial.node.op].formula))


def _cumsum_bound(trial: Trial) -> Array:
    x, axis = trial.inputs["x"].astype(np.float64), -1 - trial.params["dim"]
    return _sum_bound(trial, x, x.shape[axis], lambda sizes: sizes.cumsum(axis))


tolerate(" ".join(ROWS), _fold_bound, quick=lambda trial: 0.0, carry=monotone)
tolerate("CUMSUM", _cumsum_bound, quick=lambda trial: 0.0, carry=monotone)
