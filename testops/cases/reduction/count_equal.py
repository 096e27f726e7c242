"""COUNT_EQUAL cases."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import backend
from testops.data.inputs import TILE_EDGES, chance, extent, pick
from testops.judging.tolerance import exact, tolerate
from testops.spec.layout import Operand, packed, tensor
from testops.spec.params import Flag, Ints, Type
from testops.spec.record import Case, Record, require
from testops.spec.values import Value

_TYPES = ["f32", "i32", "i64"]


class CountEqual(Record):
    """With f32, as upstream's: the operands are what the ARGMAX of tensors of `ne` would be."""

    name = "COUNT_EQUAL"
    params = (
        Type("type", "f32"),
        Ints("ne", (4, 500, 1, 1)),
        Flag("same_src", False, later=True),
        Flag("v", False, later=True),  # b is a window
    )
    patterns = ()

    def validate(self, case: Case) -> None:
        require(case.type in _TYPES, "type is f32, i32 or i64")
        require(case.type != "f32" or case.ne[0], "an empty row has no maximum")

    def inputs(self, case: Case) -> dict[str, Operand]:
        type, (columns, *outer) = (
            ("i32", case.ne[1:]) if case.type == "f32" else (case.type, case.ne)
        )
        a, b = tensor(type, columns, *outer), tensor(type, columns + 3 * case.v, *outer)
        return {"a": a} if case.same_src else {"a": a, "b": b.view((columns, *outer))}

    def outputs(self, case: Case) -> dict[str, Operand]:
        return {"out": packed("i64", (1,))}

    def values(self, case: Case, rng: np.random.Generator) -> dict[str, Value]:
        # Some differ only in their high bits.
        choices = {"f32": case.ne[0], "i32": (0, 1, -1, 1 << 16), "i64": (0, 1, -1, 1 << 32)}
        return {
            name: np.asarray(rng.choice(choices[case.type], x.shape), backend.dtype(x.type).numpy)
            for name, x in self.inputs(case).items()
        }

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        return [backend.count_equal(x["a"], x.get("b", x["a"]), out=out["out"].reshape(()))]

    def grid(self) -> Iterator[Case]:
        yield from self.cases(ne=[(4, 500, 1, 1), (4, 5000, 1, 1)], same_src=[False, True])
        yield from self.cases(type=_TYPES[1:], ne=[(33, 7, 1, 1), (10, 5, 4, 3)], v=[False, True])

    def edges(self) -> Iterator[Case]:
        yield from self.cases(type="i32", ne=[(n, 1, 1, 1) for n in (0, *TILE_EDGES)])
        yield from self.cases(type="i32", ne=[(200001, 1, 1, 1), (3, 65537, 1, 1)], repeats=10)
        yield from self.cases(type="i32", ne=(34, 3, 1, 1), far=["a", "b"])

    def perf(self) -> Iterator[Case]:
        return self.cases(ne=[(4, 5000, 1, 1), (4, 1 << 20, 1, 1)])

    def random(self, rng: np.random.Generator) -> Case:
        ne = (extent(rng, 300), extent(rng, 300), extent(rng, 2), extent(rng, 2))
        return self.case(type=pick(rng, _TYPES), ne=ne, same_src=chance(rng, 0.1), v=chance(rng))


tolerate("COUNT_EQUAL", exact)
