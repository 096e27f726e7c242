"""MUL_MAT: what its case strings mean."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

import backend
from testops.cases.products import mul_mat_grid, mul_mat_tiles
from testops.cases.products.bound import not_finite, product_bound
from testops.cases.products.mul_mat_grid import WEIGHT_TYPES
from testops.data.inputs import cast, draw, is_float, moving_column, uniform
from testops.judging.carry import bilinear
from testops.judging.tolerance import tolerate
from testops.judging.trial import Trial
from testops.spec.layout import Operand, require_permutation, tensor
from testops.spec.params import FLOAT_TYPES, Flag, Int, Ints, MalformedCase, Type, UnknownParameter
from testops.spec.record import Case, Record, Work, require
from testops.spec.values import PATTERNS, Array, Value

_UNPERMUTED = (0, 1, 2, 3)
_WEIGHT_PATTERNS = {"spike": "constant", "large": "uniform", "nan": "uniform"}


def require_factors(case: Case) -> None:
    readable = case.type_a in WEIGHT_TYPES or backend.dtype(case.type_a).is_block
    require(readable, "type_a is a float or block type")
    if backend.dtype(case.type_b).is_block:
        raise UnknownParameter("activations of a block type are not modelled")
    require(case.type_b in FLOAT_TYPES, "type_b is a float type")


class Product(Record):
    """What MUL_MAT and MUL_MAT_ID share: weights `w` of type_a times activations `x` of type_b."""

    patterns: tuple[str, ...] = (*PATTERNS, "scaled", "spike", "extreme", "nan")
    read_in_pieces = ("w",)

    def draw_factors(self, case: Case, rng: np.random.Generator) -> dict[str, Value]:
        operands = self.inputs(case)
        w = draw(rng, operands["w"], _WEIGHT_PATTERNS.get(case.pattern, case.pattern))
        x = draw(rng, operands["x"], case.pattern, case.value)
        assert isinstance(x, np.ndarray)
        if x.size and is_float(case.type_b):
            rows = x.reshape(-1, case.k)
            if case.pattern == "spike":
                rows[:] = 0
                rows[moving_column(rows)] = cast(np.array(case.value), case.type_b)
            if case.pattern == "nan":  # NaN is in rows 0, 2, 4, ...
                rows[moving_column(rows, first=3, step=4)] = np.inf
        return {"w": w, "x": x}

    def packs(self, case: Case) -> tuple[str, ...]:
        return ("w",) if case.packed else ()

    def max_nmse(self, case: Case) -> float:
        return 5e-4


class MulMat(Product):
    name = "MUL_MAT"
    params = (
        Type("type_a", "f32"),
        Type("type_b", "f32"),
        Int("m", 32),
        Int("n", 32),
        Int("k", 32),
        Ints("bs", (1, 1), low=1),
        Ints("nr", (1, 1), low=1),
        Ints("per", _UNPERMUTED),
        Int("k_v", 0),
        Int("o", 1, low=1, high=16),
        Flag("src_overlap", False, later=True),
        Int("m_v", 0, later=True),
        Int("pad", 0, later=True),
        Int("offset_a", 0, later=True),
        Flag("weights", False, later=True),  # a is a constant, as it is here in every case
        Ints("src1", (-1, 1), later=True, low=-65504, high=65504),
        # The rest are ours.
        Type("type_c", "f32", later=True),
        Flag("transposed_a", False, later=True),
        Flag("packed", False, later=True),
        # A cube tile as `matmul` takes it: cube_m cuts this case's n, and cube_n its m.
        *(Ints(f"cube_{axis}", (), later=True, low=1, ragged=True) for axis in "mkn"),
        Flag("split_k", False, later=True),
        Flag("pypto", False, later=True),  # PyPTO's graph, in which an ADD of 0 follows split_k
    )

    def translate(self, settings: dict[str, str]) -> dict[str, str]:
        """Before `k_v`, `v` made both factors views of rows twice as long."""
        viewed = Flag("v", False).read(settings.get("v", "0"))
        settings = {name: text for name, text in settings.items() if name != "v"}
        if viewed:
            settings["k_v"] = str(2 * self.signature["k"].read(settings.get("k", "32")))
        return settings

    def validate(self, case: Case) -> None:
        types = (case.type_a, case.type_b, case.type_c)
        if case.type_c == "f32":
            require_factors(case)
        else:
            require(
                types in (("f16",) * 3, ("bf16",) * 3, ("i8", "i8", "i32")),
                "type_a, type_b and type_c are all f16, all bf16, or i8, i8 and i32",
            )
        if _is_matmul(case):
            _validate_matmul(case)
        require_permutation(case.per)
        layouts = (case.per != _UNPERMUTED, case.src_overlap, case.k_v or case.m_v)
        require(
            sum(map(bool, (*layouts, case.transposed_a))) <= 1,
            "per, src_overlap, transposed_a and the views k_v and m_v exclude each other",
        )
        require(not case.src_overlap or types[0] == types[1], "src_overlap needs type_a = type_b")
        require(not case.k_v or case.k_v > case.k, "k_v is 0 or more than k")
        require(not case.m_v or case.m_v > case.m, "m_v is 0 or more than m")
        require(case.m_v or not case.pad, "pad needs m_v")
        require(case.m_v or case.k_v or not case.offset_a, "offset_a needs k_v or m_v")
        alignment = math.gcd(backend.dtype(case.type_a).size, 4)
        require(
            case.pad % alignment == case.offset_a % alignment == 0,
            f"pad and offset_a are multiples of {alignment} for {case.type_a}",
        )
        require(case.src1[0] <= case.src1[1], "src1 is a range, lowest first")

    def inputs(self, case: Case) -> dict[str, Operand]:
        zero = {"zero": tensor("f32", 1)} if case.pypto and case.split_k else {}
        return self._factors(case) | zero

    def _factors(self, case: Case) -> dict[str, Operand]:
        ne_w, ne_x = (case.k, case.m, *case.bs), (case.k, case.n, *batches(case))
        if case.src_overlap:  # each row of one tensor holds a row of both
            both = tensor(case.type_a, 2 * case.k, max(case.m, case.n), *batches(case))
            x = both.view(ne_x, case.k * both.strides[-1]).sharing("w")
            return {"w": both.view(ne_w), "x": x}
        if case.k_v or case.m_v:
            x = tensor(case.type_b, case.k_v or case.k, *ne_x[1:]).view(ne_x)
            return {"w": _window_of_weights(case), "x": x}
        per_w = (1, 0, 2, 3) if case.transposed_a else case.per
        return {
            "w": tensor(case.type_a, *(ne_w[axis] for axis in per_w)).permute(per_w),
            "x": tensor(case.type_b, *(ne_x[axis] for axis in case.per)).permute(case.per),
        }

    def outputs(self, case: Case) -> dict[str, Operand]:
        return {"out": tensor(case.type_c, case.m, case.n, *batches(case))}

    def values(self, case: Case, rng: np.random.Generator) -> dict[str, Value]:
        values = self.draw_factors(case, rng)
        if case.src1 != (-1, 1):
            values["x"] = uniform(rng, case.type_b, values["x"].shape, *case.src1)
        if "zero" in self.inputs(case):
            values["zero"] = np.zeros(1, np.float32)
        return values

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        if _is_matmul(case):
            tile = mul_mat_tiles.tile_of(case)
            matmul = partial(backend.matmul, x["x"], x["w"].mT, out_dtype=case.type_c, tile=tile)
            if "zero" in x:
                return [backend.add(matmul(), x["zero"], out=out["out"])]
            return [matmul(out=out["out"])]
        total = backend.mul_mat(x["w"], x["x"], out=out["out"] if case.o == 1 else None)
        for count in range(2, case.o + 1):
            again = backend.mul_mat(x["w"], x["x"])
            total = backend.add(total, again, out=out["out"] if count == case.o else None)
        return [total]

    def work(self, case: Case) -> Work:
        return Work(2 * case.m * case.n * case.k * math.prod(batches(case)) * case.o, "flops")

    def grid(self) -> Iterator[Case]:
        yield from mul_mat_grid.grid(self)
        yield from mul_mat_tiles.grid(self)

    def edges(self) -> Iterator[Case]:
        yield from mul_mat_grid.edges(self)
        yield from mul_mat_tiles.edges(self)

    def perf(self) -> Iterator[Case]:
        return mul_mat_grid.perf(self)

    def random(self, rng: np.random.Generator) -> Case:
        return mul_mat_grid.random(self, rng)


def _is_matmul(case: Case) -> bool:
    """Whether the case needs NumPy's form: ggml's has no tile, and no output but f32."""
    return case.type_c != "f32" or case.pypto or mul_mat_tiles.tile_of(case) is not None


def _validate_matmul(case: Case) -> None:
    plain = case.nr == (1, 1) and case.o == 1 and not case.packed
    require(plain, "type_c and a cube tile need nr=[1,1], o=1 and packed=0")
    require(case.type_a == case.type_b, "a cube tile needs type_a = type_b")
    require(not (case.pypto and case.split_k) or case.type_c == "f32", "the ADD of 0 needs f32")
    factor = backend.input("a", (1, case.k), case.type_a)
    try:
        backend.matmul(factor, factor.mT, out_dtype=case.type_c, tile=mul_mat_tiles.tile_of(case))
    except backend.InvalidArgument as error:
        raise MalformedCase(str(error)) from None


def batches(case: Case) -> tuple[int, int]:
    return case.bs[0] * case.nr[0], case.bs[1] * case.nr[1]


def _window_of_weights(case: Case) -> Operand:
    rows = case.m_v + bool(case.pad) if case.m_v else case.m
    whole = tensor(case.type_a, case.k_v or case.k, rows, *case.bs)
    w = whole.view((case.k, case.m, *case.bs), case.offset_a)
    if not case.m_v:
        return w
    batch, _, row, element = whole.strides
    require(case.pad < row, "pad is less than a row")
    return w._replace(strides=(batch, case.m_v * row + case.pad, row, element))


def _bound(trial: Trial) -> Array | None:
    if trial.type == "i32":
        return None
    types = (trial.type_of("w"), trial.type_of("x"))
    return product_bound(
        trial.stored["w"], trial.inputs["x"], trial.expected[0], types, trial.strict
    )


tolerate("MUL_MAT", _bound, excused=not_finite, carry=bilinear)
