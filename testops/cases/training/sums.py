"""REPEAT_BACK and GET_ROWS_BACK cases, and the bound of every gradient that is a sum."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import backend
from testops.cases.drawn import Drawn
from testops.cases.rowwise import TYPES
from testops.data.inputs import chance, draw, extent, pick
from testops.judging.carry import monotone
from testops.judging.rounding import U32, magnitude, summed
from testops.judging.tolerance import tolerate
from testops.judging.trial import Trial
from testops.spec.layout import Operand, tensor
from testops.spec.params import BLOCK_TYPES, Flag, Int, Ints, Type, UnknownParameter
from testops.spec.record import Case, Record, require
from testops.spec.values import Array, Value


class RepeatBack(Drawn):
    name = "REPEAT_BACK"
    params = (
        Type("type", "f32"),
        Ints("ne", (8, 6, 4, 2)),
        Ints("nr", (2, 2, 2, 2), low=1),
        Flag("v", False),  # half of the repeats along each axis that has any
    )

    def validate(self, case: Case) -> None:
        require(case.type in TYPES, "type is f32, f16 or bf16")
        require(not case.v or all(n == 1 or n % 2 == 0 for n in case.nr), "with v, nr is 1 or even")

    def inputs(self, case: Case) -> dict[str, Operand]:
        axes = list(zip(case.ne, case.nr, strict=True))
        grad = tensor(case.type, *(n * times for n, times in axes))
        return {
            "grad": grad.view([n * max(1, times // 2) for n, times in axes]) if case.v else grad
        }

    def outputs(self, case: Case) -> dict[str, Operand]:
        return {"out": tensor(case.type, *case.ne)}

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        return [backend.repeat_back(x["grad"], case.ne[::-1], out=out["out"])]

    def grid(self) -> Iterator[Case]:
        along_one = [tuple(4 if i == axis else 1 for i in range(4)) for axis in range(5)]
        return self.cases(type=TYPES, nr=[*along_one, (2, 4, 2, 6)], v=[False, True])

    def edges(self) -> Iterator[Case]:
        yield from self.cases(ne=[(1, 1, 1, 1), (33, 1, 3, 1), (0, 2, 1, 1)], nr=(3, 5, 1, 2))
        yield from self.cases(ne=(3, 1, 1, 1), nr=[(1, 70000, 1, 1), (70000, 1, 1, 1)])
        yield from self.cases(pattern=list(self.patterns))
        yield from self.cases(far=["grad", "out"])

    def perf(self) -> Iterator[Case]:
        return self.cases(ne=(4096, 1, 1, 1), nr=(1, 512, 1, 1))

    def random(self, rng: np.random.Generator) -> Case:
        nr = tuple(pick(rng, [1, 1, 2, 3, 4]) for _ in range(4))
        ne = tuple(extent(rng, high) for high in (70, 9, 3, 3))
        return self.case(type=pick(rng, TYPES), ne=ne, nr=nr, v=3 not in nr and chance(rng))


class GetRowsBack(Record):
    name = "GET_ROWS_BACK"
    params = (
        Type("type", "f32"),
        Int("n", 10),  # columns
        Int("m", 5, low=1),  # rows of the matrix
        Int("r", 3),  # rows that were read
        Int("b", 1, low=1, high=1),
        Flag("v", False),  # only half of them
    )

    def validate(self, case: Case) -> None:
        if case.type == "f8_e4m3":
            raise UnknownParameter("a gradient of f8_e4m3 is not modelled")
        require(case.type in (*TYPES, *BLOCK_TYPES, "i32"), "type is a float or block type, or i32")

    def inputs(self, case: Case) -> dict[str, Operand]:
        count = case.r // 2 if case.v else case.r
        return {"grad": tensor(case.type, case.n, count), "index": tensor("i32", count)}

    def outputs(self, case: Case) -> dict[str, Operand]:
        return {"out": tensor("f32", case.n, case.m)}

    def values(self, case: Case, rng: np.random.Generator) -> dict[str, Value]:
        grad, index = self.inputs(case).values()
        rows = rng.integers(case.m, size=index.shape, dtype=np.int32)
        rows[:1] = case.m - 1
        return {"grad": draw(rng, grad, case.pattern, case.value), "index": rows}

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        return [backend.get_rows_back(x["grad"], x["index"], case.m, out=out["out"])]

    def grid(self) -> Iterator[Case]:
        return self.cases(type=[*TYPES, "q8_0", "i32"], n=256, r=[4, 20], v=[False, True])

    def edges(self) -> Iterator[Case]:
        yield from self.cases(n=[1, 33], m=[1, 2000], r=[0, 1, 500])
        yield self.case(n=1, m=70000, r=4)
        yield from self.cases(r=9, pattern=list(self.patterns))
        yield from self.cases(far=["grad", "out"])

    def perf(self) -> Iterator[Case]:
        return self.cases(n=1024, m=8192, r=512)

    def random(self, rng: np.random.Generator) -> Case:
        sizes = {name: extent(rng, 300) for name in "nmr"}
        return self.case(type=pick(rng, TYPES), **sizes, v=chance(rng))


def _sum_bound(trial: Trial) -> Array:
    """Each output is a sum of elements of `grad`, or in an average of equal shares of them."""
    grad = trial.inputs["grad"]
    (sizes,), (weights,) = (trial.reference(grad=x) for x in (magnitude(grad), np.ones(grad.shape)))
    if trial.params.get("average"):
        weights = weights * np.prod(trial.params["kernel_size"])
    counts, places = np.unique(weights.round().astype(int), return_inverse=True)
    shares = np.array([summed(count) + U32 for count in counts])
    return np.asarray(sizes * shares[places].reshape(sizes.shape))


tolerate("REPEAT_BACK GET_ROWS_BACK IM2COL_BACK", _sum_bound, carry=monotone)
tolerate("POOL_2D_BACK", _sum_bound)
