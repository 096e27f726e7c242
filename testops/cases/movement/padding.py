"""PAD, PAD_REFLECT_1D and ROLL cases."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import backend
from backend import Tensor
from testops.cases.movement.moving import LAYOUT_PARAMS, Moving, random_extents
from testops.data.inputs import chance, extent, pick
from testops.judging.carry import monotone
from testops.judging.tolerance import exact, tolerate
from testops.spec.layout import Operand, tensor
from testops.spec.params import MAX_INTEGER, Flag, Int, Ints, Type
from testops.spec.record import Case, require

_WIDTHS = [f"{side}p{axis}" for axis in range(4) for side in "lr"]
_SHIFTS = ("shift0", "shift1", "shift3", "shift4")  # as upstream names those of axes 0 to 3


def _widths(*values: int) -> dict[str, int]:
    return dict(zip(_WIDTHS, values, strict=False))


class Pad(Moving):
    name = "PAD"
    params: tuple[Any, ...] = (
        Type("type", "f32"),
        Ints("ne_a", (11, 5, 4, 3)),
        *(Int(name, 0) for name in _WIDTHS),
        Int("tfrm", 0, high=2),  # 1 is a window of half the size, and 2 a permutation
        Flag("circular", False),
        *LAYOUT_PARAMS,
    )
    aliases: Mapping[str, tuple[str, ...]] = {"pad_0": ("rp0",), "pad_1": ("rp1",), "v": ("tfrm",)}

    def widths(self, case: Case) -> list[tuple[int, int]]:
        return [(case.params[f"lp{axis}"], case.params[f"rp{axis}"]) for axis in (3, 2, 1, 0)]

    def mode(self, case: Case) -> Any:
        return "wrap" if case.circular else "constant"

    def validate(self, case: Case) -> None:
        super().validate(case)
        require(self.mode(case) == "constant" or all(case.ne_a), "there are elements to repeat")

    def sources(self, case: Case) -> dict[str, Operand]:
        x = tensor(case.type, *case.ne_a)
        if case.tfrm == 1:
            x = x.view([(n + 1) // 2 for n in case.ne_a])
        return {"x": x.permute((2, 1, 0, 3)) if case.tfrm == 2 else x}

    def shape(self, case: Case, *sources: Operand) -> Sequence[int]:
        return [n + sum(pair) for n, pair in zip(sources[0].shape, self.widths(case), strict=True)]

    def apply(self, case: Case, out: Any, *sources: Tensor) -> Tensor:
        return backend.pad(sources[0], self.widths(case), self.mode(case), out=out)

    def samples(self) -> Iterator[Case]:
        yield from self.cases(**_widths(1, 2, 3, 4, 2, 1, 1, 2), tfrm=range(3), circular=[0, 1])
        for name in _WIDTHS:
            yield from self.cases(**{name: 2}, circular=[0, 1])

    def edges(self) -> Iterator[Case]:
        shapes = [(1, 1, 1, 1), (1025, 40, 1, 1), (4, 70000, 1, 1), (70001, 1, 1, 1)]
        yield from self.cases(ne_a=shapes, **_widths(1, 1, 0, 1), circular=[0, 1])
        # Wider than the source, so that it wraps several times.
        yield from self.cases(ne_a=(3, 2, 1, 1), **_widths(7, 100, 5, 9), circular=[0, 1])
        yield from self.cases(ne_a=[(0, 2, 1, 1), (2, 0, 1, 1)], **_widths(1, 2))
        yield self.case(ne_a=(40, 3, 70, 1), **_widths(3, 30, 0, 1, 1), tfrm=2)

    def perf(self) -> Iterator[Case]:
        yield from self.cases(ne_a=(512, 512, 3, 1), **_widths(1, 1, 1, 1), circular=[0, 1])
        yield self.case(ne_a=(128, 37, 32, 1), rp1=27)

    def drawn(self, rng: np.random.Generator) -> dict[str, Any]:
        widths = [extent(rng, high) * chance(rng) for high in (40, 40, 9, 9, 2, 2, 2, 2)]
        shape = {"ne_a": random_extents(rng), "tfrm": pick(rng, range(3))}
        return {**shape, **_widths(*widths), "circular": chance(rng)}


class PadReflect(Pad):
    name = "PAD_REFLECT_1D"
    params = (
        Type("type", "f32"),
        Ints("ne_a", (37, 5, 2, 2)),
        Int("pad_0", 10),
        Int("pad_1", 9),
        Flag("view", False, later=True),  # one element into its buffer
        *LAYOUT_PARAMS,
    )
    aliases: Mapping[str, tuple[str, ...]] = {}

    def widths(self, case: Case) -> list[tuple[int, int]]:
        return [(0, 0), (0, 0), (0, 0), (case.pad_0, case.pad_1)]

    def mode(self, case: Case) -> Any:
        return "reflect"

    def sources(self, case: Case) -> dict[str, Operand]:
        x = tensor(case.type, *case.ne_a)
        return {"x": x.view(case.ne_a, x.strides[-1] * case.view)}

    def samples(self) -> Iterator[Case]:
        return self.cases(pad_0=[10, 0, 36], pad_1=[9, 0, 36], view=[0, 1])

    def edges(self) -> Iterator[Case]:
        shapes = [(1, 3, 1, 1), (2, 3, 1, 1), (5, 9001, 1, 1), (70001, 1, 1, 1)]
        return self.cases(ne_a=shapes, pad_0=[1, 13], pad_1=4)

    def perf(self) -> Iterator[Case]:
        return self.cases(ne_a=[(512, 34, 2, 1), (3000, 384, 4, 1)])

    def drawn(self, rng: np.random.Generator) -> dict[str, Any]:
        ne = random_extents(rng)
        return {"ne_a": ne, "pad_0": rng.integers(ne[0] + 2), "pad_1": rng.integers(ne[0] + 2)}


class Roll(Moving):
    name = "ROLL"
    params = (
        *(Int(name, n, low=-MAX_INTEGER) for name, n in zip(_SHIFTS, (3, -2, 1, -1), strict=True)),
        Flag("permute", False),
        Ints("ne_a", (10, 5, 4, 3), later=True),
        Type("type", "f32", later=True),
        *LAYOUT_PARAMS,
    )

    def sources(self, case: Case) -> dict[str, Operand]:
        x = tensor(case.type, *case.ne_a)
        return {"x": x.permute((0, 2, 1, 3)) if case.permute else x}

    def shape(self, case: Case, *sources: Operand) -> Sequence[int]:
        return sources[0].shape

    def apply(self, case: Case, out: Any, *sources: Tensor) -> Tensor:
        return backend.roll(sources[0], [case.params[n] for n in _SHIFTS], (3, 2, 1, 0), out=out)

    def samples(self) -> Iterator[Case]:
        return self.cases(shift0=[3, 0, -9], shift1=[-2, 0], permute=[0, 1])

    def edges(self) -> Iterator[Case]:
        shapes = [(0, 2, 1, 1), (1, 1, 1, 1), (257, 1, 1, 1), (42, 900, 1, 1), (70001, 2, 1, 1)]
        return self.cases(ne_a=shapes, shift0=[1, 256, -40000])

    def perf(self) -> Iterator[Case]:
        shapes = [(42, 512, 1, 1), (380, 512, 1, 1)]
        return self.cases(ne_a=shapes, **dict(zip(_SHIFTS, (4, 0, 0, 0), strict=True)))

    def drawn(self, rng: np.random.Generator) -> dict[str, Any]:
        shifts = dict(zip(_SHIFTS, rng.integers(-300, 300, 4), strict=True))
        return {"ne_a": random_extents(rng), "permute": chance(rng), **shifts}


tolerate("PAD PAD_REFLECT_1D ROLL", exact, carry=monotone)
