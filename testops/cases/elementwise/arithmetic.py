"""Cases of the ops on two tensors, such as ADD."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import backend
from testops.cases.rowwise import TYPES, Rowwise, window
from testops.data.inputs import uniform
from testops.judging.rounding import UNIT
from testops.spec.layout import Operand, tensor
from testops.spec.params import Flag, Int, Ints, Type
from testops.spec.record import Case, require
from testops.spec.values import Value

_ROTATION = (1, 2, 0, 3)


class Binary(Rowwise):
    params = (
        Type("type", "f32"),
        Ints("ne", (10, 10, 1, 1)),
        Ints("nr", (1, 1, 1, 1), low=1),
        Int("nf", 1, low=1, high=16),
        Flag("perm1", False),
        Flag("src_overlap", False),
        Type("type_b", "same", later=True),
        Flag("weights", False, later=True),  # b is a constant, as it is here in every case
        Flag("inplace", False, later=True),  # ours: the output is a
        Flag("onto_b", False, later=True),  # the output is b
        Flag("v", False, later=True),  # a and b are windows
    )
    patterns = (*Rowwise.patterns, "special")
    variants = (
        {},
        *({"nr": nr} for nr in ((2, 1, 1, 1), (1, 2, 1, 1), (1, 1, 2, 1), (1, 1, 1, 2))),
        {"nr": (2, 2, 2, 2), "inplace": True},
        {"nr": (1, 2, 1, 1), "perm1": True},
        {"src_overlap": True},
        *({place: True, "v": v} for place in ("inplace", "onto_b") for v in (False, True)),
        *({"type_b": type} for type in TYPES),
    )

    def __init__(self, name: str, function: Callable[..., backend.Tensor]) -> None:
        self.name, self.function = name, function
        self.additive = name in ("ADD", "SUB")

    def validate(self, case: Case) -> None:
        if case.type == "f8_e4m3":
            require(case.type_b in TYPES, "with f8_e4m3, type_b is f32, f16 or bf16")
        else:
            super().validate(case)
        alike = case.nr == (1, 1, 1, 1) and case.type_b in ("same", case.type) and case.nf == 1
        require(
            not case.onto_b or (alike and not (case.inplace or case.src_overlap)),
            "onto_b needs one b of a's shape and type, and excludes inplace and src_overlap",
        )
        require(case.type_b in ("same", *TYPES), "type_b is f32, f16 or bf16")
        require(
            not case.src_overlap or not (case.perm1 or case.inplace or case.type_b != "same"),
            "src_overlap excludes perm1, inplace and type_b",
        )

    def inputs(self, case: Case) -> dict[str, Operand]:
        stretch = (2, 3, 1, 1) if case.v else (1, 1, 1, 1)
        a = window(
            case.type, [n * times for n, times in zip(case.ne, case.nr, strict=True)], stretch
        )
        type_b = case.type if case.type_b == "same" else case.type_b
        if case.src_overlap:  # the first two thirds of a tensor, and the last two
            third = case.ne[3] // 3
            a = a.view((*case.ne[:3], 2 * third))
            b = a.view(a.shape[::-1], third * a.strides[0]).sharing("a")
        elif case.perm1:
            b = tensor(type_b, *(case.ne[axis] for axis in _ROTATION)).permute(_ROTATION)
        else:
            b = window(type_b, case.ne, stretch)
        return {"a": a} | {f"b{i or ''}": b for i in range(case.nf)}

    def outputs(self, case: Case) -> dict[str, Operand]:
        return (
            {"out": self.inputs(case)["b"].sharing("b")} if case.onto_b else super().outputs(case)
        )

    def values(self, case: Case, rng: np.random.Generator) -> dict[str, Value]:
        values: dict[str, Any] = super().values(case, rng)
        if case.src_overlap:
            a, b = values["a"], values["b"]
            b[: len(b) // 2] = a[len(a) // 2 :]
            return {name: a if name == "a" else b for name in values}
        return values

    def draw(self, case: Case, rng: np.random.Generator, operand: Operand) -> Value:
        if case.pattern == "uniform" and not self.additive:
            return uniform(rng, operand.type, operand.shape, 0.9, 1.1)
        return super().draw(case, rng, operand)

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        result, *others, last = x.values()
        for b in others:
            result = self.function(result, b)
        return [self.function(result, last, out=out["out"])]

    def max_nmse(self, case: Case) -> float:
        roundings = case.nf - (case.type != "f8_e4m3")  # the judge allows for a last one to 16 bits
        return float(1e-7 + roundings * UNIT[case.type] ** 2)

    def grid(self) -> Iterator[Case]:
        yield from super().grid()
        yield from self.cases(type=TYPES, ne=(48, 5, 4, 3), nr=(1, 2, 1, 1), nf=[2, 5])
        yield from self.cases(ne=[(1, 1, 1, 1), (1, 9, 1, 1), (3, 1, 2, 1)], nr=(37, 3, 2, 2))
        yield from self.cases(type="f8_e4m3", ne=[(n, 5, 2, 1) for n in (1, 7, 33)], type_b="f32")
        yield from self.cases(type=TYPES, ne=[(1, 5, 1, 1), (1, 1, 1, 1)], nr=(1100, 1, 2, 1))

    def perf(self) -> Iterator[Case]:
        yield from super().perf()
        yield self.case(ne=(4096, 1, 1, 1), nr=(1, 512, 1, 1))


class AddOne(Rowwise):
    name = "ADD1"
    params = (Type("type", "f32"), Ints("ne", (10, 5, 4, 3)), Flag("inplace", False, later=True))
    variants = ({}, {"inplace": True})

    def inputs(self, case: Case) -> dict[str, Operand]:
        return {"a": tensor(case.type, *case.ne), "b": tensor(case.type, 1)}

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        return [backend.add1(x["a"], x["b"], out=out["out"])]
