"""SET, ACC, TRI, DIAG, WIN_PART and WIN_UNPART cases."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

import backend
from backend import Tensor
from testops.cases.indexing.common import EACH_SIZE
from testops.cases.movement.moving import LAYOUT_PARAMS, Moving, random_extents
from testops.data.inputs import TILE_EDGES, chance, extent, pick
from testops.judging.carry import monotone
from testops.judging.tolerance import exact, tolerate
from testops.spec.layout import Operand, tensor
from testops.spec.params import FLOAT_TYPES, Flag, Int, Ints, Type
from testops.spec.record import Case, require


class Set(Moving):
    name = "SET"
    params = (
        Type("type_src", "f32"),
        Type("type_dst", "f32"),
        Ints("ne", (6, 5, 4, 3)),
        Int("dim", 1, high=4),  # x is twice as long on the axes below it
        Flag("inplace", False),
        Flag("window", False, later=True),  # with x's strides, rather than as one run of elements
        *LAYOUT_PARAMS,
    )
    type_name = "type_src"

    def checked(self, params: Any) -> Case:
        """The two types are one; either names it."""
        types = {params.get(name, "f32") for name in ("type_src", "type_dst")} - {"f32"}
        require(len(types) < 2, "type_src and type_dst are the same")
        type = next(iter(types), "f32")
        return super().checked({**params, "type_src": type, "type_dst": type})

    def sources(self, case: Case) -> dict[str, Operand]:
        ne = [n * (1 + (axis < case.dim)) for axis, n in enumerate(case.ne)]
        return {"x": tensor(case.type_dst, *ne), "values": tensor(case.type_src, *case.ne)}

    def shape(self, case: Case, *sources: Operand) -> Sequence[int]:
        return sources[0].shape

    def apply(self, case: Case, out: Any, *sources: Tensor) -> Tensor:
        x, values = sources
        start = [(whole - n) // 2 for whole, n in zip(x.shape, values.shape, strict=True)]
        run = [math.prod(values.shape[axis + 1 :]) for axis in range(4)]
        return backend.set_window(x, values, start, strides=None if case.window else run, out=out)

    def samples(self) -> Iterator[Case]:
        return self.cases(dim=[1, 0, 2, 3, 4], inplace=[0, 1], window=[1, 0])

    def edges(self) -> Iterator[Case]:
        shapes = [(1, 1, 1, 1), (1, 70, 1, 1), (130, 300, 1, 1)]
        return self.cases(ne=shapes, dim=2, inplace=[0, 1], window=1, repeats=5)

    def perf(self) -> Iterator[Case]:
        return self.cases(ne=(128, 64, 32, 1), dim=2, inplace=[0, 1], window=1)

    def drawn(self, rng: np.random.Generator) -> dict[str, Any]:
        flags = {"inplace": chance(rng), "window": chance(rng)}
        return {"ne": random_extents(rng), "dim": rng.integers(5), **flags}


class Acc(Moving):
    name = "ACC"
    params = (
        Type("type", "f32"),
        Ints("ne_a", (37, 17, 2, 3)),
        Ints("ne_b", (20, 16, 2, 2)),
        Int("stride_dim", -1, low=-1, high=3),  # from 1, b is a window that is short along it
        Ints("start", (0, 0, 0, 0), later=True),
        Flag("inplace", False, later=True),
        *LAYOUT_PARAMS,
    )
    types, sizes = FLOAT_TYPES, ("f32", "f16")

    def validate(self, case: Case) -> None:
        require(case.type in FLOAT_TYPES, "type is f32, f16 or bf16")
        sizes = zip(case.start, case.ne_b, case.ne_a, strict=True)
        require(all(at + n <= whole for at, n, whole in sizes), "b fits in a")

    def sources(self, case: Case) -> dict[str, Operand]:
        b = tensor(case.type, *[n + (0 < i == case.stride_dim) for i, n in enumerate(case.ne_b)])
        offset = b.strides[-2] if case.stride_dim > 0 else 0
        return {"x": tensor(case.type, *case.ne_a), "values": b.view(case.ne_b, offset)}

    def shape(self, case: Case, *sources: Operand) -> Sequence[int]:
        return sources[0].shape

    def apply(self, case: Case, out: Any, *sources: Tensor) -> Tensor:
        return backend.add_window(sources[0], sources[1], case.start[::-1], out=out)

    def samples(self) -> Iterator[Case]:
        starts = [(5, 1, 0, 1), (0, 0, 0, 0)]
        return self.cases(start=starts, stride_dim=[-1, 1, 2, 3], inplace=[0, 1])

    def edges(self) -> Iterator[Case]:
        windows = [(0, 1, 1, 1), (1, 300, 1, 1), (300, 300, 1, 1), (299, 299, 1, 1)]
        return self.cases(ne_a=(300, 300, 1, 1), ne_b=windows, inplace=[0, 1], repeats=5)

    def perf(self) -> Iterator[Case]:
        return self.cases(ne_a=(256, 17, 2, 3), ne_b=[(256, 16, 2, 3), (64, 16, 2, 3)])

    def drawn(self, rng: np.random.Generator) -> dict[str, Any]:
        ne = np.array(random_extents(rng))
        size = rng.integers(ne) + 1
        start = rng.integers(ne - size + 1)
        return {"ne_a": ne, "ne_b": size, "start": start, "inplace": chance(rng)}


class Tri(Moving):
    name = "TRI"
    params = (
        Type("type", "f32"),
        Ints("ne", (10, 10, 4, 3)),
        Int("tri_type", 0, high=3),  # upper with and without the diagonal, then lower
        *LAYOUT_PARAMS,
    )

    def sources(self, case: Case) -> dict[str, Operand]:
        return {"x": tensor(case.type, *case.ne)}

    def shape(self, case: Case, *sources: Operand) -> Sequence[int]:
        return sources[0].shape

    def apply(self, case: Case, out: Any, *sources: Tensor) -> Tensor:
        keep = backend.tril if case.tri_type > 1 else backend.triu
        return keep(sources[0], (0, 1, 0, -1)[case.tri_type], out=out)

    def samples(self) -> Iterator[Case]:
        shapes = [(10, 10, 4, 3), (64, 64, 2, 1), (70, 9, 1, 2), (9, 70, 2, 1)]
        return self.cases(ne=shapes, tri_type=range(4))

    def edges(self) -> Iterator[Case]:
        squares = [(n, n, 1, 1) for n in (0, 1, 16, 17, 33, 65, 201)]
        return self.cases(type=["f32", "f16"], ne=squares, tri_type=[1, 2], pattern="nan")

    def perf(self) -> Iterator[Case]:
        return self.cases(ne=[(64, 64, 32, 1), (256, 256, 4, 4)], tri_type=3)

    def drawn(self, rng: np.random.Generator) -> dict[str, Any]:
        columns, rows, *outer = random_extents(rng)
        ne = (rows if chance(rng, 0.7) else columns, rows, *outer)
        return {"ne": ne, "tri_type": rng.integers(4)}


class Diag(Moving):
    name = "DIAG"
    params = (Type("type", "f32"), Ints("ne", (10, 1, 4, 3)), *LAYOUT_PARAMS)

    def validate(self, case: Case) -> None:
        super().validate(case)
        require(case.ne[1] == 1, "ne[1] is 1")

    def sources(self, case: Case) -> dict[str, Operand]:
        return {"x": tensor(case.type, case.ne[0], *case.ne[2:])}

    def shape(self, case: Case, *sources: Operand) -> Sequence[int]:
        return (*sources[0].shape, case.ne[0])

    def apply(self, case: Case, out: Any, *sources: Tensor) -> Tensor:
        return backend.diag_embed(sources[0], out=out)

    def samples(self) -> Iterator[Case]:
        return self.cases(ne=[(10, 1, 4, 3), (79, 1, 3, 2)])

    def edges(self) -> Iterator[Case]:
        return self.cases(ne=[(n, 1, 2, 1) for n in (0, *TILE_EDGES[::2])], pattern="nan")

    def perf(self) -> Iterator[Case]:
        return self.cases(ne=[(64, 1, 1, 1), (256, 1, 8, 4)])

    def drawn(self, rng: np.random.Generator) -> dict[str, Any]:
        return {"ne": (extent(rng, 200), 1, extent(rng, 4), extent(rng, 3))}


class WinPart(Moving):
    name = "WIN_PART"
    # `ne` is the image's channels, width and height.
    params = (Type("type", "f32"), Ints("ne", (5, 9, 7)), Int("w", 4, low=1), *LAYOUT_PARAMS)

    def squares(self, case: Case) -> tuple[int, ...]:
        channels, width, height = case.ne
        return (-(-width // case.w) * -(-height // case.w), case.w, case.w, channels)

    def sources(self, case: Case) -> dict[str, Operand]:
        return {"x": tensor(case.type, *case.ne)}

    def shape(self, case: Case, *sources: Operand) -> Sequence[int]:
        return self.squares(case)

    def apply(self, case: Case, out: Any, *sources: Tensor) -> Tensor:
        return backend.win_part(sources[0], case.w, out=out)

    def samples(self) -> Iterator[Case]:
        return self.cases(w=[4, 1, 3, 7, 8, 10])

    def edges(self) -> Iterator[Case]:
        yield from self.cases(type=EACH_SIZE, ne=(1, 8, 8))
        yield from self.cases(ne=[(0, 3, 3), (3, 0, 3), (96, 30, 29)], w=14)

    def perf(self) -> Iterator[Case]:
        return self.cases(ne=(768, 64, 64), w=14)

    def drawn(self, rng: np.random.Generator) -> dict[str, Any]:
        return {"ne": [extent(rng, 50) for _ in range(3)], "w": pick(rng, (1, 2, 3, 8, 14))}


class WinUnpart(WinPart):
    name = "WIN_UNPART"

    def sources(self, case: Case) -> dict[str, Operand]:
        return {"x": tensor(case.type, *self.squares(case)[::-1])}

    def shape(self, case: Case, *sources: Operand) -> Sequence[int]:
        return tuple(case.ne[::-1])

    def apply(self, case: Case, out: Any, *sources: Tensor) -> Tensor:
        return backend.win_unpart(sources[0], case.ne[2], case.ne[1], out=out)


tolerate("SET TRI DIAG WIN_PART WIN_UNPART", exact, carry=monotone)
tolerate("ACC", lambda trial: 0.0, carry=monotone)  # only the sum's rounding
