"""What turns a row into an elementwise op. The bridges and `testops` read ROWS for the rest."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Protocol, cast

import numpy as np
from numpy import ndarray

from backend.dtypes import F8, F32, FLOATS
from backend.eager import call
from backend.ops import checks
from backend.ops.naming import published
from backend.ops.spec import Op
from backend.ops.values import float64, with_rank
from backend.quantized import Array
from backend.tensor import MAX_RANK, Tensor
from backend.typing import In, Out, T

# Takes the sources in float64, and the node's parameters by name.
Formula = Callable[..., Any]
Kind = Literal["unary", "binary", "gated"]


class Error(NamedTuple):
    """What f32 arithmetic may add to a result before its last rounding, in units of 2^-24 of it."""

    units: float
    # The terms that are rounded, where they can be larger than the result.
    terms: Formula | None = None
    # Whether the first source is rounded on its way into an exponential.
    steep: bool = False
    # The same for backends other than ours, whose formulas may be cruder.
    other_units: float = 0
    other_terms: Formula | None = None


EXACT = None  # the result is a source, a parameter or a whole number
ROUNDED = Error(0)  # one IEEE operation
QUOTIENT = Error(0, other_units=16)  # others may multiply by an estimated reciprocal
FUNCTION = Error(8, other_units=16)


class Row(NamedTuple):
    op: Op
    kind: Kind
    name: str  # of the public function
    formula: Formula
    error: Error | None


ROWS: dict[str, Row] = {}
_SOURCES = {"unary": ("x",), "binary": ("a", "b"), "gated": ("gate", "up")}


def row(kind: Kind, op: str, formula: Formula, error: Error | None, name: str = "") -> Op:
    """An op without its function, for one whose parameters need a signature of their own."""

    def reference(node: Tensor, first: Array, *others: Array) -> Any:
        tiled = (_tiled(float64(x), first.shape) for x in others)
        return formula(float64(first), *tiled, **node.params)

    spec = Op(op, _SOURCES[kind], reference, in_place=_SOURCES[kind])
    ROWS[op] = Row(spec, kind, name or op.lower(), formula, error)
    return spec


def _tiled(x: Array, shape: tuple[int, ...]) -> Array:
    x = with_rank(x, len(shape))
    repeats = [whole // n if n > 1 else 1 for whole, n in zip(shape, x.shape, strict=True)]
    return np.tile(x, repeats) if max(repeats, default=1) > 1 or 0 in repeats else x


class Unary(Protocol):
    def __call__(self, x: In[T], *, out: Out[T] = None) -> T: ...


class Binary(Protocol):
    def __call__(self, a: In[T], b: In[T], *, out: Out[T] = None) -> T: ...


class Gated(Protocol):
    def __call__(
        self, gate: In[T], up: In[T] | None = None, *, swapped: bool = False, out: Out[T] = None
    ) -> T: ...


def unary(op: str, formula: Formula, error: Error | None, summary: str, name: str = "") -> Unary:
    spec = row("unary", op, formula, error, name)

    def function(x: In[T], *, out: Out[T] = None) -> T:
        """
        Parameters
        ----------
        x
            f32, f16 or bf16, of any shape. Integers are refused. A NaN stays NaN, and an infinity
            gives the function's limit, or NaN if it has none.
        out
            Where to write the result. It may be `x`.

        Returns
        -------
        The type and shape of `x`, computed in f32 and rounded once.
        """
        return call(build_unary, (x,), (spec,), out)

    return published(function, ROWS[op].name, summary)


def binary(op: str, formula: Formula, error: Error | None, summary: str, name: str = "") -> Binary:
    spec = row("binary", op, formula, error, name)

    def function(a: In[T], b: In[T], *, out: Out[T] = None) -> T:
        """
        Parameters
        ----------
        a, b
            f32, f16 or bf16, in any mix, or Python numbers. They broadcast as in NumPy, and unlike
            there an axis of `b` that divides `a`'s also repeats, by modulo. `a` may also be
            f8_e4m3, whose results stop at 448.
        out
            Where to write the result, in any float type. It may be `a` or `b`.

        Returns
        -------
        The type of `a`, which is not promoted as in NumPy; or that of `b` if only `a` is a scalar.
        """
        if type(a) is not ndarray or type(b) is not ndarray:  # spares arrays two calls
            a, b = real("a", a), real("b", b)
        return call(build_binary, (a, b), (spec,), out)

    return published(function, ROWS[op].name, summary)


def gated(op: str, activation: Formula, error: Error | None, summary: str, name: str = "") -> Gated:
    spec = row("gated", op, lambda gate, up: activation(gate) * up, error, name)

    def function(
        gate: In[T], up: In[T] | None = None, *, swapped: bool = False, out: Out[T] = None
    ) -> T:
        """
        Parameters
        ----------
        gate, up
            f32, f16 or bf16, of one type and shape. Without `up`, they are the first and second
            half of each row of `gate`, whose last axis must then have a fixed, even size.
        swapped
            Exchanges the two.
        out
            Where to write the result. It may be `gate` or `up`.

        Returns
        -------
        The type and shape of `up`, computed in f32 and rounded once.
        """
        return call(build_gated, (gate, up), (spec, swapped), out)

    # mypy cannot match a generic function to a protocol when an optional argument is generic too.
    return cast(Gated, published(function, ROWS[op].name, summary))


def real(name: str, x: Any) -> Any:
    """A Python number as an f32 scalar."""
    if isinstance(x, (int, float)):
        return np.array(x if isinstance(x, float) else checks.number(name, x), F32.numpy)
    return x


def build_unary(x: Tensor, op: Op, out: Any, **params: float) -> Tensor:
    checks.operand("x", x, FLOATS)
    return op.node((x,), x.dtype, x.shape, out, **params)


def build_binary(a: Tensor, b: Tensor, op: Op, out: Any) -> Tensor:
    checks.operand("a", a, (*FLOATS, F8))
    checks.operand("b", b, FLOATS)
    shape = checks.broadcast(a.shape, b.shape)
    checks.repeats_into("b", b, b.shape, shape)
    dtype = checks.out_type(out, b.dtype if b.ndim and not a.ndim else a.dtype, (*FLOATS, F8))
    return op.node((a.broadcast_to(shape), b), dtype, shape, out)


def build_gated(
    gate: Tensor, up: Tensor | None, op: Op, swapped: Any, out: Any, **params: float
) -> Tensor:
    checks.operand("gate", gate, FLOATS, (1, MAX_RANK))
    if up is None:
        half, odd = divmod(checks.fixed("gate", gate, -1)[0], 2)
        checks.shape_rule("gate", gate, not odd, "without up, its last axis must be even")
        gate, up = gate[..., :half], gate[..., half:]
    checks.operand("up", up, (gate.dtype,))
    checks.shape_rule("up", up, up.shape == gate.shape, f"it must be gate's {gate.shape}")
    sources = (up, gate) if checks.flag("swapped", swapped) else (gate, up)
    return op.node(sources, gate.dtype, gate.shape, out, **params)
