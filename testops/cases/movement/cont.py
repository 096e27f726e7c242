"""CONT and DUP cases. Their bound is CPY's."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import permutations
from typing import Any

import numpy as np

import backend
from testops.cases.drawn import Drawn
from testops.data.inputs import TILE_EDGES, chance, extent, pick
from testops.spec.layout import Operand, tensor
from testops.spec.params import Flag, Ints, Type
from testops.spec.record import Case
from testops.spec.values import PATTERNS

_TYPES = ["f32", "f16", "bf16", "i32", "i16"]
_UNPERMUTED = (0, 0, 0, 0)
_ORDERS = list(permutations(range(4)))


class _Duplicate(Drawn):
    """A contiguous copy of a view, in the same type."""

    patterns = (*PATTERNS, "nan")

    def inputs(self, case: Case) -> dict[str, Operand]:
        x = tensor(case.type, *case.ne)
        return {"x": x.permute(case.permute) if any(case.permute) else x}

    def outputs(self, case: Case) -> dict[str, Operand]:
        return {"out": tensor(case.type, *self.inputs(case)["x"].shape[::-1])}

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        return [getattr(backend, self.name.lower())(x["x"], out=out["out"])]

    def grid(self) -> Iterator[Case]:
        yield from self.cases(type=_TYPES, ne=[(2, 1, 1, 1), (10, 10, 5, 3)])
        yield from self.cases(type=["f32", "f16"], ne=(2, 3, 5, 7), permute=_ORDERS[1:])
        yield from self.cases(type=["q4_0", "q6_K"], ne=(512, 3, 2, 2), permute=(0, 2, 1, 3))

    def edges(self) -> Iterator[Case]:
        shapes = [(n, 67, 1, 1) for n in (0, *TILE_EDGES[::3])]
        yield from self.cases(type=["f32", "f16"], ne=shapes, permute=(1, 0, 2, 3))
        yield from self.cases(type=_TYPES[:3], pattern="nan", permute=(1, 0, 2, 3))
        yield self.case(ne=(3, 65537, 1, 1))
        yield from self.cases(ne=(9, 3, 2, 1), far=["x", "out"])

    def perf(self) -> Iterator[Case]:
        return self.cases(ne=(128, 512, 32, 1), permute=[(0, 2, 1, 3), (1, 0, 2, 3)])

    def random(self, rng: np.random.Generator) -> Case:
        return self.case(
            type=pick(rng, _TYPES),
            ne=(extent(rng, 300), extent(rng, 70), extent(rng, 3), extent(rng, 3)),
            permute=pick(rng, _ORDERS) if chance(rng, 0.7) else _UNPERMUTED,
        )


class Dup(_Duplicate):
    name = "DUP"
    params = (Type("type", "f32"), Ints("ne", (10, 10, 20, 1)), Ints("permute", _UNPERMUTED, True))


class Cont(_Duplicate):
    """Unless it is permuted, the view is a transpose, or with `use_view_slice` a slice."""

    name = "CONT"
    params = (
        Type("type", "f32"),
        Ints("ne", (10, 10, 10, 1)),
        Flag("use_view_slice", False),
        Ints("permute", _UNPERMUTED, later=True),
    )

    def inputs(self, case: Case) -> dict[str, Operand]:
        if any(case.permute):
            return super().inputs(case)
        x, (columns, rows, *outer) = tensor(case.type, *case.ne), case.ne
        if case.use_view_slice:
            return {"x": x.view((columns, 1, *outer), x.strides[-1] * max(rows - 1, 0))}
        return {"x": x.permute((1, 0, 2, 3))}

    def grid(self) -> Iterator[Case]:
        yield from super().grid()
        yield from self.cases(type=_TYPES, ne=[(1, 4, 4, 1), (2, 3, 5, 7)], use_view_slice=1)
