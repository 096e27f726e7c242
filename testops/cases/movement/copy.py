"""CPY and SET_ROWS cases."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

import backend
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
TARGETS = [*FLOAT_TYPES, *CACHE_TYPES]
_PERMUTATIONS = [(0, 2, 1, 3), (0, 3, 1, 2)]
# iq4_nl is quantized by a search, so no one result is right. Its widest gap is a fifth of a peak.
_IQ4_NL_GAP = 24 / 113


class Store(Record):
    """An op that converts values to `type_dst`, and computes nothing."""

    def max_nmse(self, case: Case) -> float:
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
    aliases = {"ne": ("ne_src",)}  # noqa: RUF012

    def validate(self, case: Case) -> None:
        source, target = case.type_src, case.type_dst
        require(
            target in (source, *TARGETS, "i32", "f64"),
            "type_dst is type_src, a float type, i32 or a type with blocks of 32",
        )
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
        for type in (*BLOCK_TYPES, "i32"):
            options = {"type_src": type, "ne_src": ne, "permute_src": [(0, 0, 0, 0), (0, 2, 1, 3)]}
            yield from self.cases(type_dst=["f32", type], **options)
        yield from self.cases(type_dst="i32", ne_src=ne)
        shapes = [(67, 35, 3, 1), (256, 300, 1, 1)]
        yield from self.cases(type_src=FLOATS, type_dst=FLOATS, ne_src=shapes, _src_transpose=1)

    def edges(self) -> Iterator[Case]:
        widths = [(n, 3, 1, 1) for n in (0, *TILE_EDGES)]
        for source, target in (("f32", "f16"), ("f32", "bf16"), ("f16", "f32"), ("bf16", "f32")):
            pair: dict[str, Any] = {"type_src": source, "type_dst": target}
            yield from self.cases(**pair, ne_src=widths, dst_alloc=(300, 3, 1, 1))
            # Overflow to infinity, subnormal halves, NaN.
            yield from self.cases(**pair, pattern="scaled", value=[1e5, 1e-5])
            yield from self.cases(**pair, pattern="nan")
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
        require(case.type_dst in TARGETS, "type_dst is a float type or has blocks of 32")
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
    source, target = trial.type_of("x" if trial.node.op == "CPY" else "rows"), trial.type
    if source == target or not {source, target} & {*BLOCK_TYPES}:
        return None
    (expected,) = trial.expected
    if target not in BLOCK_TYPES:  # a scale and an offset, applied with or without fusing
        return 4 * U32 * float(magnitude(expected).max())
    # No worse than gguf's quantizer, but for the scale's rounding, which may settle a tie.
    peaks = block_peaks(magnitude(expected), backend.dtype(target).block)
    slack = 4 * UNIT["f16"] * peaks + 256 * UNDERFLOW["f16"]
    if target == "iq4_nl":
        return slack + _IQ4_NL_GAP * peaks
    with backend.using("CPU"):
        nearest = backend.quantize(expected.astype(np.float32), target).dequantize()
    bound: Array = slack + np.abs(nearest - expected)
    return bound


tolerate("CPY SET_ROWS", _bound, carry=monotone)
