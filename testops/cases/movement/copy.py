"""CPY and SET_ROWS cases."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

import backend
from backend import codecs
from backend.ops.values import rounded
from testops.data.inputs import TILE_EDGES, chance, draw, extent, is_float, pick
from testops.judging.carry import monotone
from testops.judging.rounding import U32, UNDERFLOW, UNIT, block_peaks, magnitude
from testops.judging.tolerance import tolerate
from testops.judging.trial import Trial
from testops.spec.layout import Operand, tensor
from testops.spec.params import BLOCK_TYPES, CACHE_TYPES, FLOAT_TYPES, Flag, Int, Ints, Type
from testops.spec.record import Case, Record, Work, require
from testops.spec.values import PATTERNS, Array, Value

FLOATS = list(FLOAT_TYPES)
F8 = "f8_e4m3"
TARGETS = [*FLOAT_TYPES, F8, *CACHE_TYPES]
WIDE_BLOCKS = [type for type in BLOCK_TYPES if type not in CACHE_TYPES]
_PERMUTATIONS = [(0, 2, 1, 3), (0, 3, 1, 2)]


class _Loss(NamedTuple):
    nmse: float  # on uniform values
    gap: float | None = None  # after a search: an element's error over its block's peak


# About 1.5 times what ggml's quantizers lose. One bit fewer would quadruple the NMSE.
_LOSSES = {
    F8: _Loss(0.0015),
    "q1_0": _Loss(0.4),
    "q2_0": _Loss(0.4),
    "tq1_0": _Loss(0.4),
    "tq2_0": _Loss(0.4),
    "iq4_nl": _Loss(0.01, 24 / 113),  # its widest step
    "iq4_xs": _Loss(0.007, 24 / 113),
    "nvfp4": _Loss(0.017, 0.25),
    "q2_K": _Loss(0.085, 0.65),
    "q3_K": _Loss(0.025, 0.37),
    "q4_K": _Loss(0.005, 0.17),
    "q5_K": _Loss(0.0013, 0.09),
    "q6_K": _Loss(0.00026, 0.035),
    "iq1_s": _Loss(0.27, 1.7),
    "iq1_m": _Loss(0.4, 1.9),
    "iq2_xxs": _Loss(0.17, 1.8),
    "iq2_xs": _Loss(0.12, 1.8),
    "iq2_s": _Loss(0.09, 1.0),
    "iq3_xxs": _Loss(0.056, 1.6),
    "iq3_s": _Loss(0.031, 0.7),
}


class Store(Record):
    """An op that converts values to `type_dst`, and computes nothing."""

    def converted(self, case: Case) -> int:
        inputs = self.inputs(case)
        return inputs.get("rows", inputs["x"]).size

    def max_nmse(self, case: Case) -> float:
        # Outliers and values too small for a scale lose more, and are left to each element's bound.
        if case.type_dst in _LOSSES and case.type_src != case.type_dst:
            uniform = case.pattern == "uniform" and case.type_src in FLOATS
            count = self.converted(case)
            luck = 1 + 8 / math.sqrt(max(count, 1))  # a few values may all round badly
            if uniform and count >= 32:
                return _LOSSES[case.type_dst].nmse * luck
            return math.inf
        return 0.05 if case.type_dst in BLOCK_TYPES else 1e-7  # four bits lose about 0.01


class Copy(Store):
    name = "CPY"
    params = (
        Type("type_src", "f32"),
        Type("type_dst", "f32"),
        Ints("ne_src", (10, 10, 10, 1)),
        Ints("ne_dst", (-1, -1, -1, -1), later=True, low=-1),
        Ints("permute_src", (0, 0, 0, 0)),
        Ints("permute_dst", (0, 0, 0, 0)),
        Flag("_src_transpose", False),
        Ints("dst_alloc", (0, 0, 0, 0), later=True),
    )
    patterns = (*PATTERNS, "scaled", "nan")
    aliases = {"ne": ("ne_src",), "permute": ("permute_src",)}  # noqa: RUF012

    def validate(self, case: Case) -> None:
        source, target = case.type_src, case.type_dst
        require(
            is_float(target) or source == target or case.pattern != "nan",
            "only a float type holds NaN",
        )
        require(self.inputs(case)["x"].size == self.outputs(case)["out"].size, "the counts differ")

    def inputs(self, case: Case) -> dict[str, Operand]:
        x = tensor(case.type_src, *case.ne_src)
        if any(case.permute_src):
            x = x.permute(case.permute_src)
        return {"x": x.permute((1, 0, 2, 3)) if case._src_transpose else x}

    def outputs(self, case: Case) -> dict[str, Operand]:
        ne = case.ne_dst if min(case.ne_dst) >= 0 else self.inputs(case)["x"].shape[::-1]
        if case.dst_alloc[0]:
            fits = all(n <= room for n, room in zip(ne, case.dst_alloc, strict=True))
            require(fits, "dst_alloc holds the destination")
            return {"out": tensor(case.type_dst, *case.dst_alloc).view(ne)}
        out = tensor(case.type_dst, *ne)
        return {"out": out.permute(case.permute_dst) if any(case.permute_dst) else out}

    def values(self, case: Case, rng: np.random.Generator) -> dict[str, Value]:
        size = 150 if case.pattern == "uniform" else 1
        return {"x": draw(rng, self.inputs(case)["x"], case.pattern, case.value, size)}

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        return [backend.cast(x["x"], out=out["out"])]

    def grid(self) -> Iterator[Case]:
        ne = (256, 4, 3, 2)
        layouts: list[dict[str, Any]] = [
            {},
            {"permute_src": _PERMUTATIONS},
            {"permute_dst": _PERMUTATIONS},
            {"ne_dst": (96, 16, 4, 1)},
            {"dst_alloc": (320, 5, 4, 2)},
        ]
        for layout in layouts:
            yield from self.cases(type_src=FLOATS, type_dst=TARGETS, ne_src=ne, **layout)
            yield from self.cases(type_src=F8, type_dst=[*FLOATS, F8], ne_src=ne, **layout)
        yield from self.cases(type_dst=WIDE_BLOCKS, ne_src=ne)
        for type in (*BLOCK_TYPES, "i32"):
            options = {"type_src": type, "ne_src": ne, "permute_src": [(0, 0, 0, 0), (0, 2, 1, 3)]}
            yield from self.cases(type_dst=["f32", type], **options)
        yield from self.cases(type_dst="i32", ne_src=ne)
        shapes = [(67, 35, 3, 1), (256, 300, 1, 1)]
        yield from self.cases(type_src=FLOATS, type_dst=FLOATS, ne_src=shapes, _src_transpose=1)

    def edges(self) -> Iterator[Case]:
        widths = [(n, 3, 1, 1) for n in (0, *TILE_EDGES)]
        for source, target in (
            ("f32", "f16"),
            ("f32", "bf16"),
            ("f16", "f32"),
            ("bf16", "f32"),
            ("f32", F8),
            (F8, "f32"),
        ):
            pair: dict[str, Any] = {"type_src": source, "type_dst": target}
            yield from self.cases(**pair, ne_src=widths, dst_alloc=(300, 3, 1, 1))
            # Overflow to infinity, subnormal halves, NaN.
            yield from self.cases(**pair, pattern="scaled", value=[1e5, 1e-5])
            yield from self.cases(**pair, pattern="nan")
        yield from self.cases(type_dst="i32", pattern="scaled", value=[3e9, 1e30])
        odd = [(32, 1, 1, 1), (96, 7, 1, 1)]
        yield from self.cases(type_dst=list(CACHE_TYPES), ne_src=odd, pattern=list(PATTERNS))
        yield from self.cases(type_dst=list(CACHE_TYPES), ne_src=odd, pattern="constant", value=0)
        yield from self.cases(type_dst=["f16", "q8_0"], ne_src=(32, 65537, 1, 1))
        yield from self.cases(type_dst=["f16", "q8_0"], ne_src=(64, 3, 2, 1), far=["x", "out"])

    def perf(self) -> Iterator[Case]:
        yield from self.cases(type_dst=["f32", "f16", "q8_0", "q4_0"], ne_src=(4096, 512, 1, 1))
        yield self.case(ne_src=(2048, 2048, 1, 1), _src_transpose=1)

    def random(self, rng: np.random.Generator) -> Case:
        source = pick(rng, BLOCK_TYPES if chance(rng, 0.2) else FLOATS)
        target = pick(rng, FLOATS if source in BLOCK_TYPES else TARGETS)
        block = max(backend.dtype(type).block for type in (source, target))
        ne = (block * extent(rng, 600 // block), extent(rng, 40), extent(rng, 3), extent(rng, 3))
        return self.case(
            type_src=source,
            type_dst=target,
            ne_src=ne,
            permute_src=pick(rng, [(0, 0, 0, 0), *_PERMUTATIONS]),
            permute_dst=pick(rng, [(0, 0, 0, 0), *_PERMUTATIONS]),
            _src_transpose=block == 1 and chance(rng, 0.3),
            pattern=pick(rng, PATTERNS) if chance(rng) else "uniform",
        )


class SetRows(Store):
    name = "SET_ROWS"
    params = (
        Type("type_src", "f32"),
        Type("type_dst", "f32"),
        Type("type_idx", "i64"),
        Ints("ne", (32, 8, 1, 1)),
        Ints("nr23", (1, 1), low=1),
        Int("r", 1),
        Flag("v", False),
    )
    aliases = {"type": ("type_dst",)}  # noqa: RUF012

    def validate(self, case: Case) -> None:
        require(case.type_src in FLOATS, "type_src is f32, f16 or bf16")
        storable = case.type_dst in TARGETS or backend.dtype(case.type_dst).is_block
        require(storable, "type_dst is a float or block type")
        require(case.type_idx in ("i32", "i64"), "type_idx is i32 or i64")
        require(case.r <= case.ne[1], "r is at most ne[1]")

    def inputs(self, case: Case) -> dict[str, Operand]:
        columns, rows, heads, batches = case.ne
        outer = (heads * case.nr23[0], batches * case.nr23[1])
        used = case.r // 2 if case.v else case.r
        return {
            "x": tensor(case.type_dst, columns, rows, *outer),
            "rows": tensor(case.type_src, columns, case.r, *outer).view((columns, used, *outer)),
            "index": tensor(case.type_idx, case.r, heads, batches).view((used, heads, batches)),
        }

    def outputs(self, case: Case) -> dict[str, Operand]:
        return {"out": self.inputs(case)["x"].sharing("x")}

    def values(self, case: Case, rng: np.random.Generator) -> dict[str, Value]:
        x, rows, index = self.inputs(case).values()
        every_row = np.broadcast_to(np.arange(case.ne[1]), (*index.shape[:2], case.ne[1]))
        distinct = rng.permuted(every_row, axis=-1)[..., : index.shape[2]]
        return {
            "x": draw(rng, x),
            "rows": draw(rng, rows, case.pattern, case.value),
            "index": distinct.astype(backend.dtype(index.type).numpy),
        }

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        return [backend.set_rows(out["out"], x["rows"], x["index"])]

    def work(self, case: Case) -> Work:
        rows = self.inputs(case)["rows"]
        return Work(rows.nbytes + rows._replace(type=case.type_dst).nbytes, "bytes")

    def grid(self) -> Iterator[Case]:
        options = {"type_dst": TARGETS, "type_idx": ["i64", "i32"], "r": 4, "v": [0, 1]}
        yield from self.cases(ne=[(256, 5, 1, 3), (96, 11, 2, 1)], nr23=[(1, 1), (2, 3)], **options)
        yield from self.cases(type_src=["f16", "bf16"], type_dst=TARGETS, ne=(64, 9, 2, 1), r=3)
        yield from self.cases(type_dst=WIDE_BLOCKS, ne=(256, 5, 1, 3), r=3)

    def edges(self) -> Iterator[Case]:
        yield from self.cases(type_dst=FLOATS, ne=[(n, 5, 1, 1) for n in TILE_EDGES], r=3)
        yield from self.cases(type_dst=TARGETS, r=[0, 8], pattern=["uniform", *PATTERNS])
        yield from self.cases(type_dst=["f16", "q8_0"], ne=(32, 70000, 1, 1), r=65537)
        yield from self.cases(ne=(33, 5, 2, 1), r=3, far="rows")

    def perf(self) -> Iterator[Case]:
        return self.cases(type_dst=["f16", "q8_0"], ne=(1024, 4096, 1, 1), r=[1, 512])

    def random(self, rng: np.random.Generator) -> Case:
        target, rows = pick(rng, TARGETS), extent(rng, 40)
        block = backend.dtype(target).block
        return self.case(
            type_src=pick(rng, FLOATS),
            type_dst=target,
            type_idx=pick(rng, ("i32", "i64")),
            ne=(block * extent(rng, 600 // block), rows, extent(rng, 3), extent(rng, 2)),
            nr23=(extent(rng, 3), extent(rng, 2)),
            r=extent(rng, rows),
            v=chance(rng),
            pattern=pick(rng, PATTERNS) if chance(rng) else "uniform",
        )


def _bound(trial: Trial) -> Array | float | None:
    source = backend.dtype(trial.type_of("rows" if trial.node.op == "SET_ROWS" else "x"))
    target = trial.node.dtype
    if source is target or not (source.is_block or target.is_block):
        return None
    (expected,) = trial.expected
    if not target.is_block:  # a scale and an offset, applied with or without fusing
        return 4 * U32 * float(magnitude(expected).max())
    # No worse than our quantizer, but for the scale's rounding, which may settle a tie.
    peaks = block_peaks(magnitude(expected), target.block)
    slack = 4 * UNIT["f16"] * peaks + 256 * UNDERFLOW["f16"]
    if target.name == "nvfp4":  # its scales are 8-bit floats
        slack += 6 * UNDERFLOW[F8] + np.maximum(magnitude(expected) - 6 * 448, 0)
    if loss := _LOSSES.get(target.name, _Loss(0)).gap:
        return np.asarray(slack + loss * peaks)
    if target.name not in codecs.ENCODED:  # q8_1 and q8_K
        return np.asarray(slack + peaks / 254)
    nearest = backend.Quantized(rounded(expected, target), target).dequantize()
    bound: Array = slack + np.abs(nearest - expected)
    return bound


def _beyond_integers(trial: Trial, actual: tuple[Array, ...]) -> tuple[Array, ...] | None:
    """C does not define the integer for NaN, or for a float out of range."""
    if trial.strict or not trial.node.dtype.is_integer or not is_float(trial.type_of("x")):
        return None
    values = trial.inputs["x"].astype(float).reshape(actual[0].shape)
    return (np.trunc(values) != trial.expected[0],)


tolerate("CPY", _bound, excused=_beyond_integers, carry=monotone)
tolerate("SET_ROWS CONT DUP", _bound, carry=monotone)
