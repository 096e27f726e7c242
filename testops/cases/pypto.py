"""PyPTO's operations as records, such as PYPTO_ADD, whose cases only its files give.

They have what ggml's case strings cannot say: any rank, NumPy's broadcasting, a range of values
for each input."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

import backend
from backend import Tensor
from testops.cases.indexing.gather import Label, within
from testops.spec.layout import Operand, packed
from testops.spec.params import (
    PLAIN_TYPES,
    CaseTooLarge,
    Flag,
    Int,
    Ints,
    Param,
    Type,
    UnknownParameter,
)
from testops.spec.record import UNLISTED, Case, Record, Work, require
from testops.spec.values import Value

PREFIX = "PYPTO_"
_MAX_INPUTS = 16


class _Number(Param):
    """Unlike a `Float`, it may be NaN."""

    def read(self, text: str) -> Any:
        try:
            return float(text)
        except ValueError:
            raise self.malformed(text, "a number") from None


@dataclass(frozen=True)
class _Each(Param):
    """A list with an item for each input."""

    item: Param = Param("", None)  # noqa: RUF009 (it is frozen)

    def read(self, text: str) -> Any:
        inner = text[1:-1]
        items = inner.replace("],", "] ").split() if "[" in inner else inner.split(",")
        if text[:1] + text[-1:] != "[]" or len(items) > _MAX_INPUTS:
            raise self.malformed(text, f"a list of at most {_MAX_INPUTS}")
        return tuple(map(self.item.read, items)) if inner else ()

    def format(self, value: Any) -> str:
        return f"[{','.join(map(self.item.format, value))}]"


def _sizes(name: str, **limits: Any) -> Ints:
    return Ints(name, (), ragged=True, **limits)


class Operation(Record):
    """`build` takes the case, its inputs and `out`."""

    patterns = ()
    axes = ("row", "column")

    def __init__(
        self, name: str, arity: int | None, build: Callable[..., Any], *own: Param
    ) -> None:
        self.name, self.arity, self._build = PREFIX + name.upper(), arity, build
        self.params = (
            Label("case_name", "", later=True),
            _Each("types", (), item=Type("types", "f32")),
            _Each("shapes", (), item=_sizes("shapes")),
            _Each("low", (), item=_Number("low", 0.0)),
            _Each("high", (), item=_Number("high", 0.0)),
            Type("type_out", "f32"),
            _sizes("shape_out"),
            *own,
        )

    def validate(self, case: Case) -> None:
        counts = {len(case.params[name]) for name in ("types", "shapes", "low", "high")}
        require(len(counts) == 1, "types, shapes, low and high have an item for each input")
        (count,) = counts
        require(
            count == self.arity or (count and self.arity is None), f"it cannot take {count} inputs"
        )
        require({*case.types, case.type_out} <= {*PLAIN_TYPES}, "no type is a block type")
        for low, high in zip(case.low, case.high, strict=True):
            if str(low) != str(high) and not 0 <= high - low < 1e300:
                raise UnknownParameter(
                    "a range that is not finite, or is reversed, is not modelled"
                )
        if any(math.prod(shape) > 2**40 for shape in (*case.shapes, case.shape_out)):
            raise CaseTooLarge("an operand is too large")
        leaves = (backend.input(name, x.shape, x.type) for name, x in self.inputs(case).items())
        try:
            result = self._build(case, *leaves, out=None)
        except backend.InvalidType as error:
            raise UnknownParameter(f"{self.name} of these types is not modelled: {error}") from None
        except backend.InvalidArgument as error:
            require(False, str(error))
        require(result.shape == case.shape_out, f"the output's shape must be {list(result.shape)}")

    def inputs(self, case: Case) -> dict[str, Operand]:
        pairs = zip(case.types, case.shapes, strict=True)
        return {f"input{i}": packed(type, shape) for i, (type, shape) in enumerate(pairs)}

    def outputs(self, case: Case) -> dict[str, Operand]:
        return {"out": packed(case.type_out, case.shape_out)}

    def values(self, case: Case, rng: np.random.Generator) -> dict[str, Value]:
        values: dict[str, Value] = {}
        for (name, x), low, high in zip(
            self.inputs(case).items(), case.low, case.high, strict=True
        ):
            if low < high:
                values[name] = within(rng, x.type, x.shape, low, high)
            else:
                values[name] = np.full(x.shape, low).astype(backend.dtype(x.type).numpy)
        return values

    def graph(
        self, case: Case, x: Mapping[str, Tensor], out: Mapping[str, Any]
    ) -> Sequence[Tensor]:
        return [self._build(case, *x.values(), out=out["out"])]

    def grid(self) -> Iterator[Case]:
        return iter(())

    edges = perf = grid

    def random(self, rng: np.random.Generator) -> NoReturn:
        raise UnknownParameter(f"only PyPTO's files give cases of {self.name}")


class _Matmul(Operation):
    def max_nmse(self, case: Case) -> float:
        return 5e-4

    def work(self, case: Case) -> Work:
        return Work(2 * math.prod(case.shape_out) * case.shapes[0][-1 - case.trans_a], "flops")


def _matmul(case: Case, a: Any, b: Any, out: Any) -> Any:
    require(min(a.ndim, b.ndim) >= 2, "both factors are matrices")
    tile = backend.CubeTile(case.cube_m, case.cube_k, case.cube_n, case.split_k)
    a, b = a.mT if case.trans_a else a, b.mT if case.trans_b else b
    return backend.matmul(a, b, out_dtype=case.type_out, tile=tile if any(tile) else None, out=out)


def _clip(case: Case, x: Any, out: Any) -> Any:
    if case.min > case.max:
        raise UnknownParameter("a min above max is not modelled")
    return backend.clip(x, case.min, case.max, out=out)


def _cast(case: Case, x: Any, out: Any) -> Any:
    if backend.dtype(case.type_out).is_integer:
        raise UnknownParameter("PyPTO's ways to round to an integer are not modelled")
    return backend.cast(x, case.type_out, out=out)


def _growth(case: Case, x: Any) -> Iterator[tuple[int, int]]:
    require(x.ndim == len(case.shape_out), "the output has the input's rank")
    return zip(x.shape, case.shape_out, strict=True)


def _expand(case: Case, x: Any, out: Any) -> Any:
    return backend.tile(x, [n if m == 1 else 1 for m, n in _growth(case, x)], out=out)


def _pad(case: Case, x: Any, out: Any) -> Any:
    widths = [(0, n - m) for m, n in _growth(case, x)]
    return backend.pad(x, widths, constant_values=case.scalar, out=out)


def _given(function: Callable[..., Any], *names: str) -> Callable[..., Any]:
    """The function with these parameters of the case after its inputs."""
    return lambda case, *x, out: function(*x, *(case.params[name] for name in names), out=out)


def _keeping(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda case, x, out: function(x, case.axis, keepdims=case.keepdims, out=out)


_SCALAR, _AXIS = _Number("scalar", 0.0), Int("axis", -1, low=-8, high=7)
_KEEPDIMS, _DIAGONAL = Flag("keepdims", False), Int("diagonal", 0, low=-(2**31))
_ARITHMETIC = {"Add": backend.add, "Sub": backend.sub, "Mul": backend.mul, "Div": backend.div}
_UNARY = "abs ceil cos exp expm1 floor log relu sigmoid sign sin sqrt tanh trunc"

_OPERATIONS = (
    *(Operation(name, 1, _given(getattr(backend, name))) for name in _UNARY.split()),
    Operation("Neg", 1, _given(backend.negative)),
    *(Operation(name, 2, _given(function)) for name, function in _ARITHMETIC.items()),
    *(Operation(f"{name}s", 1, _given(f, "scalar"), _SCALAR) for name, f in _ARITHMETIC.items()),
    Operation("LReLU", 1, _given(backend.leaky_relu, "scalar"), _SCALAR),
    Operation("Full", 1, _given(backend.full_like, "scalar"), _SCALAR),
    Operation(
        "Clip",
        1,
        _clip,
        _Number("min", -math.inf),
        _Number("max", math.inf),
    ),
    Operation("Sum", 1, _keeping(backend.sum), _AXIS, _KEEPDIMS),
    Operation("ArgMax", 1, _keeping(backend.argmax), _AXIS, _KEEPDIMS),
    Operation("CumSum", 1, _given(backend.cumsum, "axis"), _AXIS),
    Operation("TopK", 1, _given(backend.top_k, "count", "axis"), Int("count", 1), _AXIS),
    Operation(
        "ArgSort",
        1,
        lambda case, x, out: backend.argsort(x, case.axis, descending=case.descending, out=out),
        _AXIS,
        Flag("descending", False),
    ),
    Operation("TriL", 1, _given(backend.tril, "diagonal"), _DIAGONAL),
    Operation("TriU", 1, _given(backend.triu, "diagonal"), _DIAGONAL),
    Operation("Concat", None, lambda case, *x, out: backend.concat(x, case.axis, out=out), _AXIS),
    *(
        Operation(
            name,
            1,
            lambda case, x, out: backend.cont(x.transpose(case.perm), out=out),
            _sizes("perm", low=-8),
        )
        for name in ("Permute", "Transpose")
    ),
    Operation("Cast", 1, _cast),
    Operation("Expand", 1, _expand),
    Operation("Pad", 1, _pad, _SCALAR),
    _Matmul(
        "Matmul",
        2,
        _matmul,
        *(Flag(name, False, later=True) for name in ("trans_a", "trans_b", "split_k")),
        *(_sizes(f"cube_{axis}", later=True, low=1) for axis in "mkn"),
    ),
)
UNLISTED.update((record.name, record) for record in _OPERATIONS)
