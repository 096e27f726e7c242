"""SCATTER_MAX cases: `n` rows of shape `tail`, in NumPy's order, go into `slots` rows."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

import backend
from testops.cases.indexing import common as indexing
from testops.cases.indexing.common import INDEX_TYPES, LAYOUTS, VIEWS, laid_out, layout_param
from testops.data.inputs import TILE_EDGES, chance, extent, pick
from testops.judging.carry import monotone
from testops.judging.tolerance import exact, tolerate
from testops.judging.trial import Trial
from testops.spec.layout import Operand
from testops.spec.params import FLOAT_TYPES, Choice, Flag, Int, Ints, Type
from testops.spec.record import Case, Record, require
from testops.spec.values import Array, Value

FLOATS = list(FLOAT_TYPES)
_ORDERS = ["sorted", "one_slot"]
_LAYOUT_PARAMS = ("layout", "layout_idx", "layout_out")


class ScatterMax(Record):
    name = "SCATTER_MAX"
    params = (
        Type("type", "f32"),
        Type("type_idx", "i32"),
        Int("n", 100),
        Ints("tail", (16,), ragged=True),
        Int("slots", 10),
        Flag("initial", False, later=True),  # laid out as src is
        Choice("order", "random", True, tuple(_ORDERS)),  # of the indices
        *map(layout_param, _LAYOUT_PARAMS),
    )
    patterns = indexing.ORDER_PATTERNS
    axes = ("row", "column")

    def validate(self, case: Case) -> None:
        require(case.type in FLOATS, "type is f32, f16 or bf16")
        indexing.require_index_type("type_idx", case.type_idx)
        require(len(case.tail) < 8, "tail has at most 7 axes")
        require(case.slots or not case.n, "slots is at least 1 unless n is 0")

    def inputs(self, case: Case) -> dict[str, Operand]:
        operands = {
            "src": laid_out(case.type, (case.n, *case.tail), case.layout),
            "index": laid_out(case.type_idx, (case.n,), case.layout_idx),
        }
        if case.initial:
            operands["initial"] = laid_out(case.type, (case.slots, *case.tail), case.layout)
        return operands

    def outputs(self, case: Case) -> dict[str, Operand]:
        types = {"values": case.type, "argmax": case.type_idx}
        shape = (case.slots, *case.tail)
        return {name: laid_out(type, shape, case.layout_out) for name, type in types.items()}

    def values(self, case: Case, rng: np.random.Generator) -> dict[str, Value]:
        rows = case.n + case.slots * case.initial
        columns = indexing.contenders(
            rng, case.type, math.prod(case.tail), rows, case.pattern, case.value
        )
        initial, src = np.split(columns.T.reshape(rows, *case.tail), [rows - case.n])
        first = max(case.slots - 1, 0) if case.order == "one_slot" else 0
        index = indexing.indices(rng, case.type_idx, (case.n,), first, case.slots)
        values: dict[str, Value] = {
            "src": src,
            "index": np.sort(index) if case.order == "sorted" else index,
        }
        return values | {"initial": initial} if case.initial else values

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        nodes: Sequence[backend.Tensor] = backend.scatter_max(
            x["src"],
            x["index"],
            dim_size=case.slots,
            initial=x.get("initial"),
            out=(out["values"], out["argmax"]),
        )
        return nodes

    def grid(self) -> Iterator[Case]:
        tails = [(), (1,), (17,), (64,), (3, 5, 7)]
        cases = partial(self.cases, n=301, slots=40, initial=[0, 1])
        yield from cases(type=FLOATS, type_idx=INDEX_TYPES, tail=tails)
        yield from cases(tail=[(), (40,)], slots=[1, 301, 5000], order=["random", *_ORDERS])
        for operand in _LAYOUT_PARAMS:  # a window has a view's offset
            yield from cases(type=["f32", "f16"], tail=[(), (33,), (3, 5)], **{operand: VIEWS})
        # Both tiling keys of an NPU profile, with and without leftover rows.
        for n, tail in ((49, 100), (1024, 17), (262144, 16), (96, 20000), (96, 50000), (65, 70000)):
            yield self.case(n=n, tail=(tail,), slots=min(n // 8, 1000))

    def edges(self) -> Iterator[Case]:
        # A maximum that starts from 0; ties, NaN and -inf, against `initial` too.
        yield self.case(n=3, tail=(), slots=2, pattern="negative")
        yield from self.cases(
            type=FLOATS, tail=[(), (37,)], slots=30, initial=[0, 1], pattern=indexing.HARD_PATTERNS
        )
        widths = [(n,) for n in (*TILE_EDGES, 1023, 1024, 1025, 2049)]
        yield from self.cases(type=["f32", "bf16"], n=53, tail=widths, pattern="special")
        yield from self.cases(n=53, tail=widths, type_idx="i64", initial=1)
        # Rows on both sides of a profile's cores and index batch, and of a kernel's list.
        counts = [1, 47, 48, 49, 63, 64, 65, 1023, 1024, 1025, 48 * 4095, 48 * 4096 + 1]
        yield from self.cases(n=counts, tail=[(), (3,)], pattern=["uniform", "constant"])
        yield self.case(n=1, tail=(30000,), slots=2)
        yield from self.cases(n=[0, 5], tail=[(), (0,), (3,)], slots=4, initial=[0, 1])
        yield self.case(n=0, slots=0)
        # More slots than a GPU grid holds; ties between threads; 32-bit offsets.
        yield from self.cases(n=70000, tail=[(), (5,)], slots=65537, type_idx=INDEX_TYPES)
        racing = partial(self.cases, slots=[1, 3, 700], pattern=["uniform", "ties"], repeats=10)
        yield from racing(n=100_000, tail=())
        yield from racing(n=2000, tail=[(65,), (300,)])
        yield from self.cases(n=9, slots=3, initial=1, far=["src", "initial", "values", "argmax"])

    def perf(self) -> Iterator[Case]:
        yield self.case(n=500_000, tail=(64,), slots=20_000)
        yield self.case(n=4_000_000, tail=(1,), slots=100_000)

    def random(self, rng: np.random.Generator) -> Case:
        tail = indexing.random_shape(rng, pick(rng, (0, 1, 1, 1, 2, 3)), 3000)
        room = 150_000 // math.prod(tail)
        # Half of the cases are of the one pair of types that the NPU profiles take.
        types = {"type": pick(rng, FLOATS), "type_idx": pick(rng, INDEX_TYPES)}
        return self.case(
            **(types if chance(rng) else {}),
            n=extent(rng, room),
            tail=tail,
            slots=extent(rng, room),
            initial=chance(rng, 0.3),
            order=pick(rng, _ORDERS) if chance(rng, 0.3) else "random",
            **{operand: pick(rng, LAYOUTS) for operand in _LAYOUT_PARAMS if chance(rng, 0.4)},
            pattern=pick(rng, self.patterns) if chance(rng, 0.7) else "uniform",
        )


def _excused(trial: Trial, actual: tuple[Array, ...]) -> tuple[Array, ...] | None:
    """Other backends may give any row of a tie, and anything for a maximum of NaN or -inf."""
    if trial.strict or not len(trial.inputs["src"]):
        return None
    maxima, argmax = trial.expected[0], actual[1]
    disputed = ~(maxima > -np.inf)
    inside = (argmax >= 0) & (argmax < len(trial.inputs["src"]))
    rows = np.where(inside, argmax, 0)
    in_slot = (np.arange(len(maxima)) == trial.inputs["index"][rows].T).T
    ties = np.take_along_axis(trial.inputs["src"], rows, 0).astype(np.float64) == maxima
    return disputed, disputed | inside & in_slot & ties


tolerate("SCATTER_MAX", exact, excused=_excused, carry=monotone)
