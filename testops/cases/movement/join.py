"""CONCAT, REPEAT, FILL and ARANGE cases."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import backend
from backend import Tensor
from testops.cases.indexing.common import EACH_SIZE
from testops.cases.movement.moving import LAYOUT_PARAMS, Moving, random_extents
from testops.cases.rowwise import window
from testops.data.inputs import TILE_EDGES, chance, extent, is_float, pick
from testops.judging.carry import monotone
from testops.judging.rounding import U32
from testops.judging.tolerance import exact, tolerate
from testops.judging.trial import Trial
from testops.spec.layout import Operand, tensor
from testops.spec.params import FLOAT_TYPES, Flag, Float, Int, Ints, Type
from testops.spec.record import Case, Record, require
from testops.spec.values import Array, Value

# The bits of CONCAT's `v`: which source is a window, and how much larger its parent is.
_WINDOWS = {
    "a": {1: (2, 4, 3, 1), 4: (1, 1, 2, 4)},
    "b": {2: (3, 2, 4, 1), 8: (1, 1, 3, 2)},
}
_TRANSPOSED_B = 16


class Concat(Moving):
    name = "CONCAT"
    params = (
        Type("type", "f32"),
        Ints("ne_a", (10, 5, 5, 5)),
        Int("ne_b_d", 5),
        Int("dim", 2, high=3),
        Int("v", 0, high=31),
        *LAYOUT_PARAMS,
    )

    def validate(self, case: Case) -> None:
        dense = case.layout == case.layout_out == "dense"
        require(dense or not backend.dtype(case.type).is_block, "blocks take only v's layouts")

    def sources(self, case: Case) -> dict[str, Operand]:
        ne_b = [case.ne_b_d if axis == case.dim else n for axis, n in enumerate(case.ne_a)]
        operands = {}
        for name, ne in (("a", case.ne_a), ("b", ne_b)):
            parents = [stretch for bit, stretch in _WINDOWS[name].items() if case.v & bit]
            if parents:
                operands[name] = window(case.type, ne, parents[0])
            elif name == "b" and case.v & _TRANSPOSED_B:
                operands[name] = tensor(case.type, ne[1], ne[0], *ne[2:]).permute((1, 0, 2, 3))
            else:
                operands[name] = tensor(case.type, *ne)
        return operands

    def shape(self, case: Case, *sources: Operand) -> Sequence[int]:
        return [n + case.ne_b_d * (axis == case.dim) for axis, n in enumerate(case.ne_a)][::-1]

    def apply(self, case: Case, out: Any, *sources: Tensor) -> Tensor:
        return backend.concat(sources, 3 - case.dim, out=out)

    def samples(self) -> Iterator[Case]:
        axes = range(4)
        yield from self.cases(ne_a=(11, 6, 5, 4), ne_b_d=7, dim=axes, v=[0, 3, 12, 16])
        yield from self.cases(type=["q8_0", "q4_K"], ne_a=(256, 3, 2, 2), ne_b_d=256, dim=[0, 1])
        yield from self.cases(type="q4_0", ne_a=(64, 3, 2, 2), ne_b_d=32, dim=axes, v=12)

    def edges(self) -> Iterator[Case]:
        # A convolution's state, and its new tokens, which come transposed.
        states = [(3, 37, 2, 1), (3, 1030, 1, 1)]
        yield from self.cases(ne_a=states, ne_b_d=[1, 2, 4, 15, 16, 17, 70], dim=0, v=16)
        yield self.case(ne_a=(3, 70, 1, 1), ne_b_d=1100, dim=0, v=16)
        yield from self.cases(type="i8", ne_a=[(n, 9, 1, 1) for n in TILE_EDGES], dim=0)
        yield from self.cases(ne_a=[(0, 64, 1, 1), (4, 0, 1, 1)], ne_b_d=[0, 33], dim=0)
        yield from self.cases(ne_a=[(70001, 2, 1, 1), (2, 1, 70001, 1)], dim=[0, 1], repeats=5)

    def perf(self) -> Iterator[Case]:
        yield from self.cases(ne_a=(3, 10240, 1, 1), ne_b_d=[1, 8, 512], dim=0, v=16)
        yield from self.cases(ne_a=[(512, 16, 1, 1), (512, 16, 512, 1)], ne_b_d=64, dim=0)

    def drawn(self, rng: np.random.Generator) -> dict[str, Any]:
        ne, dim = random_extents(rng), pick(rng, (0, 0, 1, 2, 3))
        size = extent(rng, 4 if dim > 1 else 70)
        return {"ne_a": ne, "ne_b_d": size, "dim": dim, "v": pick(rng, (0, 1, 2, 12, 16, 16, 17))}


class Repeat(Moving):
    name = "REPEAT"
    params = (Type("type", "f32"), Ints("ne", (10, 5, 4, 3)), Ints("nr", (2,) * 4), *LAYOUT_PARAMS)

    def sources(self, case: Case) -> dict[str, Operand]:
        return {"x": tensor(case.type, *case.ne)}

    def shape(self, case: Case, *sources: Operand) -> Sequence[int]:
        return [n * times for n, times in zip(case.ne, case.nr, strict=True)][::-1]

    def apply(self, case: Case, out: Any, *sources: Tensor) -> Tensor:
        return backend.tile(sources[0], case.nr[::-1], out=out)

    def samples(self) -> Iterator[Case]:
        yield self.case()
        yield from self.cases(nr=[(1, 1, 1, 1), *map(tuple, 1 + 2 * np.eye(4, dtype=int))])

    def edges(self) -> Iterator[Case]:
        spread = [(n, 1, 2, 1) for n in (3, 4, 17, 64, 300)]
        yield from self.cases(type=EACH_SIZE, ne=(1, 7, 1, 1), nr=spread)
        yield from self.cases(
            ne=[(1, 1, 1, 1), (3, 2, 1, 1)], nr=[(30001, 1, 1, 1), (2, 9001, 1, 1)]
        )
        yield from self.cases(ne=[(0, 2, 1, 1), (20011, 1, 1, 1)], nr=[(0, 1, 1, 1), (3, 2, 1, 1)])

    def perf(self) -> Iterator[Case]:
        yield from self.cases(ne=[(128, 16, 1, 1), (128, 16, 512, 1)], nr=(1, 2, 1, 1))
        yield self.case(ne=(1, 4096, 1, 1), nr=(128, 1, 1, 1))

    def drawn(self, rng: np.random.Generator) -> dict[str, Any]:
        ne = [n if chance(rng, 0.7) else 1 for n in random_extents(rng)]
        return {"ne": ne, "nr": [extent(rng, high) for high in (20, 3, 2, 2)]}


class Fill(Moving):
    name = "FILL"
    params = (
        Type("type", "f32"),
        Ints("ne", (10, 10, 4, 3)),
        Float("c", 1.0, low=-math.inf, high=math.inf),
        Flag("inplace", False, later=True),
        *LAYOUT_PARAMS,
    )

    def validate(self, case: Case) -> None:
        super().validate(case)
        with np.errstate(all="ignore"):
            held = float(np.array(case.c).astype(backend.dtype(case.type).numpy))
        fits = math.isinf(held) == math.isinf(case.c) if is_float(case.type) else held == case.c
        require(fits, "the type can hold c")

    def sources(self, case: Case) -> dict[str, Operand]:
        return {"x": tensor(case.type, *case.ne)}

    def shape(self, case: Case, *sources: Operand) -> Sequence[int]:
        return sources[0].shape

    def apply(self, case: Case, out: Any, *sources: Tensor) -> Tensor:
        return backend.full_like(sources[0], case.c, out=out)

    def samples(self) -> Iterator[Case]:
        yield self.case()
        yield from self.cases(type=list(FLOAT_TYPES), c=[0, 0.1, -math.inf], inplace=[0, 1])

    def edges(self) -> Iterator[Case]:
        rows = [(n, 2, 1, 1) for n in (0, 1, 7, 16, 17, 65, 40001)]
        yield from self.cases(type=EACH_SIZE, ne=rows, c=-77, layout_out="window")
        yield self.case(ne=(2301, 2301, 1, 1))  # past any cache

    def perf(self) -> Iterator[Case]:
        return self.cases(ne=[(256, 1, 1, 1), (2048, 512, 1, 1), (2048, 512, 4, 2)])

    def drawn(self, rng: np.random.Generator) -> dict[str, Any]:
        return {"ne": random_extents(rng), "inplace": chance(rng)}


class Arange(Record):
    name = "ARANGE"
    params = (Type("type", "f32"), Float("start", 0.0), Float("stop", 10.0), Float("step", 1.0))
    patterns = ()

    def validate(self, case: Case) -> None:
        require(case.type in (*FLOAT_TYPES, "i32"), "type is f32, f16, bf16 or i32")
        require(
            case.step and abs(case.stop - case.start) < 2**40 * abs(case.step), "step is larger"
        )
        whole = all(n % 1 == 0 and abs(n) < 2**31 for n in (case.start, case.stop, case.step))
        require(whole or case.type != "i32", "i32 holds start, stop and step")

    def inputs(self, case: Case) -> dict[str, Operand]:
        return {}

    def outputs(self, case: Case) -> dict[str, Operand]:
        return {"out": tensor(case.type, max(math.ceil((case.stop - case.start) / case.step), 0))}

    def values(self, case: Case, rng: np.random.Generator) -> dict[str, Value]:
        return {}

    def graph(
        self, case: Case, x: Mapping[str, Tensor], out: Mapping[str, Any]
    ) -> Sequence[Tensor]:
        return [backend.arange(case.start, case.stop, case.step, out=backend.state(out["out"]))]

    def grid(self) -> Iterator[Case]:
        yield from self.cases(type=[*FLOAT_TYPES, "i32"], start=[0, -7], step=[1, 3])
        yield from self.cases(start=-10, step=[0.3, 0.25, 100])

    def edges(self) -> Iterator[Case]:
        yield from self.cases(stop=[0, -1, 1, 1025, 100_001])
        yield from self.cases(type=["f32", "i32"], start=10, stop=-3, step=-2)
        yield self.case(start=-1000, stop=1000, step=0.007)  # adding step after step drifts

    def perf(self) -> Iterator[Case]:
        return self.cases(stop=[512, 2**20])

    def random(self, rng: np.random.Generator) -> Case:
        start, step = round(rng.uniform(-100, 100), 2), round(rng.uniform(0.01, 3), 2)
        return self.case(
            start=start, step=step, stop=round(start + step * (extent(rng, 40_000) - 0.5), 3)
        )


def _arange_bound(trial: Trial) -> Array | None:
    """Other backends round start and step to f32, and then the product."""
    (expected,), start = trial.expected, trial.params["start"]
    if expected.dtype.kind == "i":
        return None
    bound: Array = (abs(start) + 2 * np.abs(expected - start)) * (2.0**-52 if trial.strict else U32)
    return bound


tolerate("CONCAT REPEAT FILL", exact, carry=monotone)
tolerate("ARANGE", _arange_bound)
