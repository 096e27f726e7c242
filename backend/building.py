"""Calls an op's builder on a user's arguments, which become the leaves of its nodes."""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from types import CodeType
from typing import Any

import numpy as np

from backend import arrays, leaves, writes
from backend.buffer import Kind
from backend.dtypes import F32, FLOATS, I32, I64, DType
from backend.errors import BackendError, InvalidArgument, InvalidType
from backend.extents import Size, planning
from backend.tensor import Tensor, next_serial

# Takes an op's operands as tensors, its parameters, then `out`; checks them and makes the nodes.
type Builder = Callable[..., Any]

SYMBOLS = (Tensor, Size)  # which have no values yet, so that a call on one adds nodes


def several(out: Any) -> tuple[Any, ...]:
    """One output or a tuple of them, as a tuple."""
    return out if type(out) is tuple else (out,)


def outs_of(out: Any) -> tuple[Any, ...]:
    return () if out is None else several(out)


def like_out(out: Any, targets: Sequence[Any]) -> Any:
    """`targets` in the form that `out` has: a tuple, one alone, or None."""
    return tuple(targets) if type(out) is tuple else next(iter(targets), None)


@cache
def _names(code: CodeType, count: int) -> tuple[str, ...]:
    return (*code.co_varnames[: code.co_argcount], *["an operand"] * count)[:count]


def named(build: Builder, operands: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    """Each operand, after the name that the builder has for it."""
    return zip(_names(build.__code__, len(operands)), operands, strict=True)


def _build_nodes(build: Builder, tensors: Sequence[Any], params: tuple[Any, ...], out: Any) -> Any:
    """Runs a builder with extents as numbers, and gives its results the rules that it sets."""
    guards: list[Size] = []
    token = planning.set(guards)
    try:
        built = build(*tensors, *params, out)
    finally:
        planning.reset(token)
    for result in several(built) if guards else ():
        (result.sources[0] if result.op == "VIEW" else result).guards += tuple(guards)
    return built


def _converted(build: Builder, operands: Sequence[Any], exact: bool) -> list[Any]:
    return [
        x if x is None or isinstance(x, SYMBOLS) else arrays.readable(name, x, exact)
        for name, x in named(build, operands)
    ]


def _result_types(
    build: Builder, data: list[Any], params: tuple[Any, ...], out: Any
) -> list[DType] | None:
    """What a call would give, or None if it would be refused."""

    def tensor(kind: Kind, x: Any) -> Any:
        if isinstance(x, Size):
            return leaves.number(x, I64)
        return x if x is None or isinstance(x, Tensor) else leaves.leaf(kind, x)

    targets = like_out(out, [tensor("out", y) for y in outs_of(out)])
    try:
        built = _build_nodes(build, [tensor("input", x) for x in data], params, targets)
    except BackendError:
        return None
    return [result.dtype for result in several(built)]


def as_data(
    build: Builder, operands: Sequence[Any], params: tuple[Any, ...], out: Any
) -> list[Any]:
    """The operands as arrays, where they are not tensors or sizes.

    Python's floats are f32, unless the op takes f64, its results' types do not depend on that,
    and one of them could show the difference, as an index or an f64 does.
    """
    exact = _converted(build, operands, exact=True)
    for given, x in zip(operands, exact, strict=True):
        if arrays.is_untyped(given) and x.dtype.type is np.float64:
            break
    else:
        return exact
    types = _result_types(build, exact, params, out)
    with np.errstate(over="ignore" if types else None):
        rounded = _converted(build, operands, exact=False)
    if types is None or (usual := _result_types(build, rounded, params, out)) not in (types, None):
        return rounded
    return rounded if usual and all(each in FLOATS or each.is_block for each in types) else exact


def add_nodes(build: Builder, operands: tuple[Any, ...], params: tuple[Any, ...], out: Any) -> Any:
    """Adds an op to the graph, and returns its results.

    A slice that may be short, as `x[-3:]` may, is taken at full length if the op needs that.
    """
    if out is not None:
        targets = [y if isinstance(y, Tensor) else leaves.state(y, "out") for y in several(out)]
        out = like_out(out, targets)
    try:
        return _record_nodes(build, operands, params, out)
    except InvalidArgument:
        given = (*operands, *outs_of(out))
        full = [x.at_full_length() if isinstance(x, Tensor) else x for x in given]
        if all(map(operator.is_, given, full, strict=True)):
            raise
    return _record_nodes(build, full[: len(operands)], params, like_out(out, full[len(operands) :]))


def _record_nodes(
    build: Builder, operands: Sequence[Any], params: tuple[Any, ...], out: Any
) -> Any:
    data = as_data(build, operands, params, out)
    given = [x if x is None or isinstance(x, SYMBOLS) else leaves.constant(x) for x in data]
    # A run-time number takes the first type that the op accepts.
    sizes = [x for x in given if isinstance(x, Size)]
    whole = sizes and all(size.linear is not None for size in sizes)
    for dtype in (I64, I32, F32) if whole else (F32,):
        tensors = [leaves.number(x, dtype) if isinstance(x, Size) else x for x in given]
        since = next_serial()
        try:
            built = _build_nodes(build, tensors, params, out)
        except InvalidType:
            if dtype is F32:
                raise
        else:
            break
    writes.record(several(built), since)
    return built
