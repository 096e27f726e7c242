"""GATHER cases. ggml has no such op, so shapes are in NumPy's order, as PyPTO writes them."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

import backend
from testops.cases.indexing import common as indexing
from testops.cases.indexing.common import (
    EACH_SIZE,
    INDEX_TYPES,
    LAYOUTS,
    VIEWS,
    laid_out,
    layout_param,
)
from testops.data.inputs import TILE_EDGES, chance, draw, extent, is_float, pick, uniform
from testops.judging.carry import monotone
from testops.judging.tolerance import exact, tolerate
from testops.judging.trial import Trial
from testops.spec.layout import Operand
from testops.spec.params import MAX_INTEGER, PLAIN_TYPES, Flag, Float, Int, Ints, Param, Type
from testops.spec.record import Case, Record, Work, require
from testops.spec.values import Array, Value

_UNEVEN_CUTS = ((4, 4, 8, 4, 8), (3, 3, 3, 3, 5))  # a view, and a tile that does not divide it
_OPERANDS = ["x", "index", "out"]
_MAX_RANK = 8
MAX_NAME = 100


def is_name(text: str) -> bool:
    """Of ASCII, letters, digits and underscores; of other scripts, whatever is printed."""
    return text.isprintable() and bool(re.fullmatch(r"[\w\x80-\U0010ffff]*", text))


def within(
    rng: np.random.Generator, type: str, shape: Sequence[int], low: float, high: float
) -> Array:
    """Uniform values from `low` up to `high`, as far as the type holds them."""
    if is_float(type):
        return uniform(rng, type, shape, low, high)
    least, most = indexing.limits(type).tolist()
    first, last = sorted(
        min(max(end, least), most) for end in (math.ceil(low), math.ceil(high) - 1)
    )
    drawn: Array = rng.integers(first, last, tuple(shape), backend.dtype(type).numpy, endpoint=True)
    return drawn


class Label(Param):
    def read(self, text: str) -> Any:
        if len(text) > MAX_NAME or not is_name(text):
            raise self.malformed(text, f"at most {MAX_NAME} letters, digits and underscores")
        return text


class Gather(Record):
    name = "GATHER"
    params = (
        Label("case_name", "", later=True),
        Type("type", "f32"),
        Type("type_idx", "i32"),
        Ints("shape", (10, 32), ragged=True),
        Ints("index", (4,), ragged=True),
        Int("axis", 0, low=-8, high=7),
        Ints("view", (), later=True, low=1, ragged=True),
        Ints("tile", (), later=True, low=1, ragged=True),
        Flag("negative", False, later=True),  # about half of the indices count from the end
        # The ranges to draw from, without their upper ends.
        Ints("index_range", (0, 0), later=True, low=-MAX_INTEGER),
        Float("low", 0.0, later=True, low=-1e300, high=1e300),
        Float("high", 0.0, later=True, low=-1e300, high=1e300),
        layout_param("layout"),
        layout_param("layout_idx"),
        layout_param("layout_out"),
    )
    patterns = ("nan",)
    axes = ("row", "column")

    def validate(self, case: Case) -> None:
        require(case.type in PLAIN_TYPES, "type is not a block type")
        indexing.require_index_type("type_idx", case.type_idx)
        indexing.require_axis(case.axis, len(case.shape))
        rank, length = len(result_shape(case)), case.shape[case.axis]
        require(rank <= _MAX_RANK, f"the output has at most {_MAX_RANK} axes")
        for name in ("view", "tile"):
            require(len(case.params[name]) in (0, rank), f"{name} has the output's rank, {rank}")
        require(length or 0 in case.index, "the gathered axis is not empty")
        require(case.low < case.high or case.low == case.high == 0, "low is below high")
        if case.index_range != (0, 0):
            require(not case.negative, "negative and index_range exclude each other")
            low, high = case.index_range
            rule = f"the index range [{low}, {high}) must be a part of [{-length}, {length})"
            require(-length <= low < high <= length, rule)

    def inputs(self, case: Case) -> dict[str, Operand]:
        return {
            "x": laid_out(case.type, case.shape, case.layout),
            "index": laid_out(case.type_idx, case.index, case.layout_idx),
        }

    def outputs(self, case: Case) -> dict[str, Operand]:
        return {"out": laid_out(case.type, result_shape(case), case.layout_out)}

    def values(self, case: Case, rng: np.random.Generator) -> dict[str, Value]:
        length = case.shape[case.axis]
        low, high = case.index_range if any(case.index_range) else (-length * case.negative, length)
        return {
            "x": self._source(case, rng),
            "index": indexing.indices(rng, case.type_idx, case.index, low, high),
        }

    def _source(self, case: Case, rng: np.random.Generator) -> Value:
        if case.low == case.high:
            return draw(rng, self.inputs(case)["x"], case.pattern)
        return within(rng, case.type, case.shape, case.low, case.high)

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        cuts = {"view": case.view or None, "tile": case.tile or None}
        return [backend.gather(x["x"], x["index"], case.axis, **cuts, out=out["out"])]

    def work(self, case: Case) -> Work:
        return Work(2 * self.outputs(case)["out"].nbytes, "bytes")

    def grid(self) -> Iterator[Case]:
        for rank in range(1, 5):
            for index in ((13,), (5, 9)):
                cases = partial(self.cases, shape=(6, 11, 7, 19)[-rank:], index=index)
                view, tile = (cut[-(rank - 1 + len(index)) :] for cut in _UNEVEN_CUTS)
                yield from cases(axis=range(rank), view=[(), view], tile=[(), tile])
                yield from cases(axis=range(-rank, 0), type=["f16", "i8"], view=view, tile=tile)
        cases = partial(self.cases, shape=(9, 40, 37), index=(3, 7), axis=range(3))
        yield from cases(type=list(PLAIN_TYPES), type_idx=INDEX_TYPES)
        for operand in ("layout", "layout_idx", "layout_out"):  # a window has a view's offset
            yield from cases(type=EACH_SIZE, **{operand: VIEWS})

    def edges(self) -> Iterator[Case]:
        sized = partial(self.cases, type=EACH_SIZE)
        yield from sized(shape=[(9, n) for n in TILE_EDGES], index=(20,))
        yield from sized(shape=(3, 50), index=[(n,) for n in TILE_EDGES], axis=1, type_idx="i64")
        yield from sized(shape=(9, 33), index=(40,), axis=[0, 1], negative=1, type_idx=INDEX_TYPES)
        yield from self.cases(type=["f32", "f16", "bf16"], axis=[0, 1], pattern="nan")
        # Cuts of one element, and cuts larger than the output.
        cuts = [(1, 1), (3, 1000), (1000, 1000)]
        yield from self.cases(index=(7,), axis=[0, 1], view=cuts, tile=cuts)
        yield from self.cases(shape=[(5,), (5, 3), (5, 0)], index=[(), (0,), (2, 0)])
        yield from self.cases(shape=(2, 3, 2, 4, 2, 3, 2), index=(2, 3), axis=[0, 3, 6])
        # More rows than a GPU grid holds; both sides of a thread's share; 32-bit offsets.
        counts = [(n,) for n in (16383, 16385, 32769, 65536, 65537)]
        yield from self.cases(shape=[(70000,), (70000, 3)], index=counts, repeats=10)
        yield from sized(shape=(3, 131073), index=(5,), repeats=10)
        yield from self.cases(type=["i8", "f32"], index=(2, 9), axis=[0, 1], far=_OPERANDS)

    def perf(self) -> Iterator[Case]:
        yield self.case(type_idx="i64", shape=(50000, 512), index=(8192,))
        yield self.case(type_idx="i64", shape=(2048, 2048), index=(1024,), axis=1)

    def random(self, rng: np.random.Generator) -> Case:
        rank = int(rng.integers(1, 5))
        shape = indexing.random_shape(rng, rank, 20_000)
        axis = int(rng.integers(-rank, rank))
        room = 200_000 * shape[axis] // math.prod(shape)
        case = self.case(
            type=pick(rng, PLAIN_TYPES),
            type_idx=pick(rng, INDEX_TYPES),
            shape=shape,
            index=indexing.random_shape(rng, pick(rng, (0, 1, 1, 2, 2)), min(room, 40_000)),
            axis=axis,
            negative=chance(rng),
            **{
                operand: pick(rng, LAYOUTS)
                for operand in ("layout", "layout_idx", "layout_out")
                if chance(rng)
            },
        )
        cuts = (cut for cut in ("view", "tile") if chance(rng, 0.4))
        return case.replace(**{c: [extent(rng, n + 2) for n in result_shape(case)] for c in cuts})


def result_shape(case: Case) -> tuple[int, ...]:
    axis = case.axis % len(case.shape)
    return (*case.shape[:axis], *case.index, *case.shape[axis + 1 :])


def _excused(trial: Trial, actual: tuple[Array, ...]) -> tuple[Array, ...] | None:
    """Other backends need not wrap a negative index."""
    if trial.strict:
        return None
    inner = trial.inputs["x"].ndim - 1 - trial.params["axis"]
    negative = np.asarray(trial.inputs["index"] < 0)
    return (np.broadcast_to(negative[(..., *[None] * inner)], actual[0].shape),)


tolerate("GATHER", exact, excused=_excused, carry=monotone)
