"""GET_ROWS cases."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

import backend
from testops.cases.indexing import common as indexing
from testops.cases.indexing.common import INDEX_TYPES, LAYOUTS, VIEWS, laid_out, layout_param
from testops.data.inputs import TILE_EDGES, chance, draw, extent, pick
from testops.judging.carry import monotone
from testops.judging.rounding import U32, block_peaks, magnitude
from testops.judging.tolerance import tolerate
from testops.judging.trial import Trial
from testops.spec.layout import Operand, tensor
from testops.spec.params import BLOCK_TYPES, FLOAT_TYPES, Flag, Int, Type
from testops.spec.record import Case, Record, Work, require
from testops.spec.values import PATTERNS, Array, Value

PLAIN = [*FLOAT_TYPES, "f8_e4m3", "i32"]
TYPES = [*PLAIN, *BLOCK_TYPES]
_SKIPPED_ROWS = 3  # of the parent, under vs0


class GetRows(Record):
    name = "GET_ROWS"
    params = (
        Type("type", "f32"),
        Int("n", 10),  # columns
        Int("m", 5, low=1),  # rows
        Int("r", 3),  # rows to get
        Int("be1", 1),
        Int("be2", 1),
        Flag("v", False),  # the index is a view
        Flag("vs0", False),  # the table is a view
        Int("offset_cols", 0),
        # The rest are ours.
        Type("type_idx", "i32", later=True),
        layout_param("layout_out"),
    )
    patterns = (*PATTERNS, "extreme", "nan")
    read_in_pieces = ("x",)
    aliases = {"b": ("be1",)}  # noqa: RUF012

    def validate(self, case: Case) -> None:
        readable = case.type in PLAIN or backend.dtype(case.type).is_block
        require(readable, "type is a float type, a block type or i32")
        indexing.require_index_type("type_idx", case.type_idx)
        require(case.vs0 or not case.offset_cols, "offset_cols needs vs0")

    def inputs(self, case: Case) -> dict[str, Operand]:
        outer, skipped = (case.be1, case.be2), _SKIPPED_ROWS * case.vs0
        x = tensor(case.type, case.n + case.offset_cols, case.m + skipped, *outer)
        start = skipped * x.strides[-2] + tensor(case.type, case.offset_cols).nbytes
        index = tensor(case.type_idx, case.r + case.v, *outer)
        return {
            "x": x.view((case.n, case.m, *outer), start),
            "index": index.view((case.r // 2, *outer), index.strides[-1]) if case.v else index,
        }

    def outputs(self, case: Case) -> dict[str, Operand]:
        shape = (*self.inputs(case)["index"].shape, case.n)
        return {"out": laid_out("i32" if case.type == "i32" else "f32", shape, case.layout_out)}

    def values(self, case: Case, rng: np.random.Generator) -> dict[str, Value]:
        x, index = self.inputs(case).values()
        return {
            "x": draw(rng, x, case.pattern, case.value),
            "index": indexing.indices(rng, index.type, index.shape, 0, case.m),
        }

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        return [backend.get_rows(x["x"], x["index"], out=out["out"])]

    def work(self, case: Case) -> Work:
        out = self.outputs(case)["out"]
        return Work(out.nbytes + out._replace(type=case.type).nbytes, "bytes")

    def grid(self) -> Iterator[Case]:
        cases = partial(self.cases, n=256, m=5, r=4)
        yield from cases(type=TYPES, be1=[1, 7], v=[0, 1], vs0=[0, 1])
        yield from cases(type=TYPES, n=768, be1=3, be2=2, type_idx="i64")
        yield from cases(type=[*PLAIN, "q4_0", "q6_K"], n=[256, 1280], layout_out=VIEWS)
        yield from cases(type=PLAIN, vs0=1, offset_cols=3)

    def edges(self) -> Iterator[Case]:
        yield from self.cases(type=PLAIN, n=[0, *TILE_EDGES], vs0=1, offset_cols=1)
        yield from self.cases(type=PLAIN, n=33, pattern=["nan", "tiny", "extreme"])
        for type in BLOCK_TYPES:  # odd numbers of blocks
            widths = [backend.dtype(type).block * count for count in (1, 3)]
            yield from self.cases(type=type, n=widths, pattern=["outliers", "extreme"])
        # Both sides of a thread's share; more rows or matrices than a GPU grid holds.
        cases = partial(self.cases, type=["f32", "q4_0"], n=32)
        yield from cases(n=[8160, 8192, 8224, 76800], be2=2, repeats=10)
        yield from cases(m=300, r=[0, 255, 256, 257, 1025], type_idx=INDEX_TYPES, repeats=10)
        yield from cases(m=70000, r=[65536, 65537])
        yield from cases(m=2, r=1, be1=700, be2=100)
        yield from cases(be1=[1, 2], far=["x", "out"])

    def perf(self) -> Iterator[Case]:
        return self.cases(type=["f32", "f16", "q8_0", "q4_K"], n=512, m=50000, r=8192)

    def random(self, rng: np.random.Generator) -> Case:
        type, vs0 = pick(rng, TYPES if chance(rng) else PLAIN), chance(rng)
        block = backend.dtype(type).block
        n = block * extent(rng, 10_000 // block)
        return self.case(
            type=type,
            n=n,
            m=extent(rng, 20),
            r=extent(rng, min(600, 100_000 // n)),
            be1=extent(rng, 3),
            be2=extent(rng, 2),
            v=chance(rng),
            vs0=vs0,
            offset_cols=extent(rng, 5) * (vs0 and block == 1),
            type_idx=pick(rng, INDEX_TYPES),
            layout_out=pick(rng, LAYOUTS) if chance(rng, 0.3) else "dense",
            pattern=pick(rng, self.patterns) if chance(rng, 0.4) else "uniform",
        )


def _bound(trial: Trial) -> Array | None:
    """A block's scale and offset may be applied with or without fusing."""
    dtype = backend.dtype(trial.type_of("x"))
    if not dtype.is_block:
        return None
    return 4 * U32 * block_peaks(magnitude(trial.expected[0]), dtype.block)


tolerate("GET_ROWS", _bound, carry=monotone)
