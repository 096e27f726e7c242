"""Cases of the unary and the gated ops."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import backend
from backend.ops.elementwise.family import Row
from testops.cases.rowwise import OWN_PATTERNS, TYPES, Rowwise, strided, window
from testops.data.inputs import uniform
from testops.spec.layout import Operand, tensor
from testops.spec.params import Flag, Float, Ints, Type, Word
from testops.spec.record import Case, require
from testops.spec.values import Value


class Style(NamedTuple):
    """How upstream writes and fills an op's cases. The defaults are those of its UNARY and GLU."""

    span: tuple[float, float] = (-150, 150)
    f16_span: tuple[float, float] | None = None
    extents: str = "ne_a"
    prints_v: bool = True
    params: tuple[Float, ...] = ()  # named as the function's arguments
    settings: tuple[Mapping[str, float], ...] = ()  # of those, beside their defaults
    prints_inplace: bool = False
    aliases: Mapping[str, tuple[str, ...]] = {}


class _Elementwise(Rowwise):
    patterns = (*Rowwise.patterns, *OWN_PATTERNS)

    def __init__(self, row: Row, style: Style) -> None:
        self.name, self.function, self.style = row.op.name, getattr(backend, row.name), style
        self.extents, self.aliases = style.extents, style.aliases
        self._shape = Type("type", "f32"), Ints(style.extents, (128, 2, 2, 2))

    def arguments(self, case: Case) -> dict[str, float]:
        return {param.name: case.params[param.name] for param in self.style.params}

    def draw(self, case: Case, rng: np.random.Generator, operand: Operand) -> Value:
        if case.pattern != "uniform":
            return super().draw(case, rng, operand)
        span = (case.type == "f16" and self.style.f16_span) or self.style.span
        return uniform(rng, operand.type, operand.shape, *span)


class Unary(_Elementwise):
    def __init__(self, row: Row, style: Style) -> None:
        super().__init__(row, style)
        inplace = Flag("inplace", False, later=not style.prints_inplace)
        v = Flag("v", False, later=not style.prints_v)
        self.params = (*self._shape, *style.params, inplace, v)
        places = ({"v": True}, {"inplace": True}, {"v": True, "inplace": True})
        self.variants = ({}, *places, *style.settings)

    def validate(self, case: Case) -> None:
        super().validate(case)
        require(case.params.get("min", 0) <= case.params.get("max", 0), "min is at most max")

    def inputs(self, case: Case) -> dict[str, Operand]:
        return {"x": strided(case, case.params[self.extents])}

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        return [self.function(x["x"], **self.arguments(case), out=out["out"])]

    def edges(self) -> Iterator[Case]:
        yield from super().edges()
        # Where an exponential leaves f32, and angles that take more than f32 to reduce.
        yield from self.shaped([(2000, 2, 1, 1)], pattern="scaled", value=[100, 1e5, 1e9])


class Gated(_Elementwise):
    def __init__(self, row: Row, style: Style) -> None:
        super().__init__(row, style)
        # Upstream gives the ops that have parameters two tensors, and does not say so.
        two = bool(style.params)
        self.params = (
            *self._shape,
            Flag("v", False),
            *style.params,
            Flag("swapped", False, later=two),
            (Flag if two else Word)("split", two, later=True),
            Flag("inplace", False, later=True),  # the output is x, or its first half
        )
        self.variants = (
            *({"split": True, "v": v} for v in (False, True)),
            {"split": False},
            {"split": False, "swapped": True, "v": True},
            *({"split": True, "inplace": True, "swapped": on_up, "v": on_up} for on_up in (0, 1)),
            {"split": True, "inplace": True, "swapped": True},
            {"split": False, "inplace": True},
            *style.settings,
        )

    def inputs(self, case: Case) -> dict[str, Operand]:
        x = window(case.type, case.ne_a, (3 if case.v else 1, 1, 1, 1))
        return {"x": x, "up": x} if case.split else {"x": x}

    def outputs(self, case: Case) -> dict[str, Operand]:
        columns, *outer = case.ne_a
        ne = (columns if case.split else columns // 2, *outer)
        if case.inplace:
            return {"out": self.inputs(case)["x"].view(ne).sharing("x")}
        return {"out": tensor(case.type, *ne)}

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        # ggml leaves out the last element of a row that has no equal halves.
        gate = x["x"] if case.split else x["x"][..., : case.ne_a[0] // 2 * 2]
        options = {**self.arguments(case), "swapped": case.swapped, "out": out["out"]}
        return [self.function(gate, x.get("up"), **options)]

    def grid(self) -> Iterator[Case]:
        for variant in self.variants:
            yield from self.shaped([(64, 6, 4, 3), (1026, 3, 1, 2)], type=TYPES, **variant)
        shapes = [(5, 7, 11, 13), (16, 1, 4, 1)]
        yield from self.shaped(shapes, split=False, swapped=[False, True])
