"""IM2COL_BACK and POOL_2D_BACK cases. Upstream has none; the names are those of its forward ops."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import backend
from backend.ops.training.windows import window_counts
from testops.cases.ranged import Ranged
from testops.data.inputs import chance, extent, pick
from testops.spec.layout import Operand, packed, tensor
from testops.spec.params import Choice, Flag, Int, Ints
from testops.spec.record import Case, require

_NAMES = {"kernel_size": "k", "stride": "s", "padding": "p", "dilation": "d"}
_IMAGE = Ints("ne_input", (10, 9, 3, 2), low=1)


def _pair(letter: str, default: int) -> tuple[Int, Int]:
    low = int(letter != "p")
    return Int(f"{letter}0", default, low=low, high=1 << 16), Int(
        f"{letter}1", default, low=low, high=1 << 16
    )


class _Windowed(Ranged):
    def image(self, case: Case) -> tuple[int, ...]:
        return tuple(case.ne_input[1::-1] if case.params.get("is_2D", True) else case.ne_input[:1])

    def window(self, case: Case) -> dict[str, Any]:
        axes = range(len(self.image(case)))[::-1]
        return {n: tuple(case.params.get(f"{x}{i}", 1) for i in axes) for n, x in _NAMES.items()}

    def counts(self, case: Case) -> tuple[int, ...]:
        return window_counts(self.image(case), self.window(case))

    def validate(self, case: Case) -> None:
        require(min(self.counts(case)) > 0, "the kernel fits in the padded image")

    def random_window(self, rng: np.random.Generator, dilated: bool) -> dict[str, Any]:
        settings: dict[str, Any] = {}
        image = []
        for i in "01":
            kernel, gap = extent(rng, 4), extent(rng, 3) if dilated else 1
            settings |= {f"k{i}": kernel, f"s{i}": extent(rng, 3), f"p{i}": extent(rng, 3) - 1}
            settings |= {f"d{i}": gap} if dilated else {}
            image.append(gap * (kernel - 1) + extent(rng, 30))
        ne_input = (*image, extent(rng, 4), extent(rng, 3))
        return settings | {"ne_input": ne_input, "pattern": self.random_pattern(rng)}


class Im2colBack(_Windowed):
    name = "IM2COL_BACK"
    params = (
        _IMAGE,
        *_pair("k", 3),
        *_pair("s", 1),
        *_pair("p", 1),
        *_pair("d", 1),
        Flag("is_2D", True),
    )
    patterned = ("grad",)

    def inputs(self, case: Case) -> dict[str, Operand]:
        batch, channels = self.outputs(case)["out"].shape[:2]
        patch = channels * int(np.prod(self.window(case)["kernel_size"]))
        return {"grad": packed("f32", (batch, *self.counts(case), patch))}

    def outputs(self, case: Case) -> dict[str, Operand]:
        return {"out": tensor("f32", *case.ne_input[: 4 if case.is_2D else 3])}

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        shape = self.outputs(case)["out"].shape
        return [backend.im2col_back(x["grad"], shape, **self.window(case), out=out["out"])]

    def grid(self) -> Iterator[Case]:
        yield from self.cases(k1=2, s0=[1, 3], p0=[0, 3], d0=[1, 3], is_2D=[False, True])
        yield from self.cases(k0=2, s1=[1, 3], p1=[0, 3], d1=[1, 3])

    def edges(self) -> Iterator[Case]:
        yield self.case(k0=10, k1=9, p0=0, p1=0)  # one window
        yield self.case(k0=1, k1=1, s0=4, s1=5)  # elements that no window reads
        yield self.case(ne_input=(1, 1, 1, 1))
        yield self.case(ne_input=(70000, 1, 1, 1), is_2D=False)
        yield from self.cases(pattern=list(self.patterns))

    def perf(self) -> Iterator[Case]:
        return self.cases(ne_input=(64, 64, 32, 1))

    def random(self, rng: np.random.Generator) -> Case:
        return self.case(**self.random_window(rng, dilated=True), is_2D=chance(rng))


class Pool2dBack(_Windowed):
    name = "POOL_2D_BACK"
    params = (
        Choice("pool_type", "avg", choices=("max",)),
        _IMAGE,
        *_pair("k", 3),
        *_pair("s", 1),
        *_pair("p", 1),
    )
    patterned = ("x",)

    def inputs(self, case: Case) -> dict[str, Operand]:
        x = tensor("f32", *case.ne_input)
        return {"grad": packed("f32", (*x.shape[:2], *self.counts(case))), "x": x}

    def outputs(self, case: Case) -> dict[str, Operand]:
        return {"out": tensor("f32", *case.ne_input)}

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        window = self.window(case)
        del window["dilation"]
        return [
            backend.pool_2d_back(x["grad"], x["x"], mode=case.pool_type, **window, out=out["out"])
        ]

    def both(self, **choices: Any) -> Iterator[Case]:
        return self.cases(pool_type=["avg", "max"], **choices)

    def grid(self) -> Iterator[Case]:
        return self.both(k1=[1, 2], s0=[1, 2], s1=[1, 3], p1=[0, 1])

    def edges(self) -> Iterator[Case]:
        yield from self.both(k0=10, k1=9, p0=0, p1=0)
        yield from self.both(k0=2, p0=3)  # windows of padding alone
        yield from self.both(ne_input=[(1, 1, 1, 1), (2, 2, 70000, 1)], s0=2, s1=2)
        yield from self.both(pattern=list(self.patterns))

    def perf(self) -> Iterator[Case]:
        return self.both(ne_input=(112, 112, 32, 1), s0=2, s1=2)

    def random(self, rng: np.random.Generator) -> Case:
        return self.case(
            **self.random_window(rng, dilated=False), pool_type=pick(rng, ["avg", "max"])
        )
