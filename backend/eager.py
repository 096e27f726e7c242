"""The way into every op: add a node if an argument is a graph tensor, or else run at once.

An eager call is a tiny compiled graph, kept under the layout of its arrays and its parameters.
"""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

import numpy as np

from backend import allocation, arrays, graph, leaves, registry, writes
from backend.device import Backend
from backend.dtypes import F32, FLOATS, I32, I64
from backend.errors import BackendError, InvalidType, InvalidValue
from backend.executor import DEFAULT_BACKENDS, Schedule
from backend.extents import Size, holds_size, planning
from backend.packed import Packed
from backend.quantized import Quantized
from backend.tensor import Tensor, next_serial

# Takes an op's operands as tensors, its parameters, then `out`; checks them and makes the nodes.
type Builder = Callable[..., Any]

_ARRAYS = frozenset((np.ndarray, np.memmap))
_told_by_type: set[type] = {int, bool, str, type(None)}  # equal values of these are the same
_MAX_SCHEDULES = 1024
_schedules: dict[tuple[Any, ...], Schedule] = {}
_backends: ContextVar[tuple[Backend, ...] | None] = ContextVar("backends", default=None)
_default_backends = cache(partial(registry.resolve, DEFAULT_BACKENDS))


@contextlib.contextmanager
def using(*backends: registry.BackendLike) -> Iterator[None]:
    """Inside the `with` block, this thread's eager calls go to other backends.

    Parameters
    ----------
    *backends
        Names, classes or instances. Each call runs on the first that supports it, and raises
        `Unsupported` if none does.
    """
    token = _backends.set(registry.resolve(backends))
    try:
        yield
    finally:
        _backends.reset(token)


def call(
    build: Builder, operands: tuple[Any, ...], params: tuple[Any, ...], out: Any = None
) -> Any:
    """Applies an op. `out` is None, one array or tensor, or a tuple with one for each output."""
    key: list[Any] = [build, params, _backends.get()]
    if params:
        _mark(params, key)
    frame = []
    for x in operands if out is None else (*operands, *_several(out)):
        kind = type(x)
        if kind in _ARRAYS:
            key += (x.shape, x.strides, x.dtype, x.flags.num)
            frame.append(x)
        elif x is None:
            key.append(None)
        elif kind is Quantized or kind is Packed:
            key.append(x.signature)
            frame.append(x.raw)
        else:
            return _convert_and_call(build, operands, params, out)
    if type(out) is tuple:
        if any(y is None for y in out) or any(_overlaps(y, out[:i]) for i, y in enumerate(out)):
            raise InvalidValue("out must hold a separate array for each output")
        for x in operands:
            key.append(position := _position(x, out))
            if position is None and x is not None and _overlaps(x, out):
                return _convert_and_call(build, operands, params, out)
    elif out is not None:
        for x in operands:
            if x is out:
                key.append(True)
            elif x is not None and _overlaps(x, out):
                return _convert_and_call(build, operands, params, out)
            else:
                key.append(False)

    try:
        schedule = _schedules[tuple(key)]
    except (KeyError, TypeError) as miss:  # TypeError: a parameter has no hash
        if holds_size(params) or not all(map(arrays.is_native, frame)):
            return _convert_and_call(build, operands, params, out)
        schedule = None
        cacheable = isinstance(miss, KeyError)
    if schedule is None:
        schedule = _compile(build, operands, params, out)
        if cacheable:
            if len(_schedules) >= _MAX_SCHEDULES:
                _schedules.clear()
            _schedules[tuple(key)] = schedule
    if schedule.has_workspace:
        results = schedule.run(frame, [allocation.aligned_bytes(schedule.workspace_size)])
    else:
        results = schedule.run(frame)
    if out is not None:
        return out
    return results[0] if len(results) == 1 else tuple(results)


def _mark(params: tuple[Any, ...], key: list[Any]) -> None:
    """Adds what tells apart parameters that compare equal, such as 1 and 1.0, or 0.0 and -0.0."""
    for value in params:
        kind = type(value)
        if kind is float:
            key.append(value or math.copysign(1, value))
        elif kind in _told_by_type:
            key.append(kind)
        elif isinstance(value, tuple):
            _mark(value, key)
        else:
            key.append(_rare_mark(value))


def _rare_mark(value: Any) -> Any:
    kind = type(value)
    if isinstance(value, float | np.floating):
        return kind, math.copysign(1, value)
    if not hasattr(kind, "__index__") and not hasattr(kind, "__float__"):
        _told_by_type.add(kind)
    elif not isinstance(value, int | np.generic):
        return []  # a number that can change, such as a tensor: with no hash, the call is not kept
    return kind


def _position(x: Any, outs: tuple[Any, ...]) -> int | None:
    return next((i for i, y in enumerate(outs) if x is y), None)


def _several(out: Any) -> tuple[Any, ...]:
    return out if type(out) is tuple else (out,)


def _overlaps(x: Any, out: Any) -> bool:
    if type(out) is tuple:
        return any(_overlaps(x, each) for each in out)
    return np.may_share_memory(arrays.raw(x), arrays.raw(out))


def _named(build: Builder, operands: Sequence[Any]) -> Iterator[tuple[str, Any]]:
    code = build.__code__
    names = itertools.chain(code.co_varnames[: code.co_argcount], itertools.repeat("an operand"))
    return zip(names, operands, strict=False)


def _like(out: Any, targets: Sequence[Any]) -> Any:
    return tuple(targets) if type(out) is tuple else next(iter(targets), None)


def _compile(
    build: Builder, operands: tuple[Any, ...], params: tuple[Any, ...], out: Any
) -> Schedule:
    outs = () if out is None else _several(out)
    targets = tuple(leaves.leaf("out", arrays.writable("out", each)) for each in outs)
    given = [
        None if x is None else leaves.leaf("input", arrays.readable(name, x))
        for name, x in _named(build, operands)
    ]
    tensors = [
        tensor if (position := _position(x, outs)) is None else targets[position]
        for x, tensor in zip(operands, given, strict=True)
    ]
    built = build(*tensors, *params, _like(out, targets))
    outputs = _several(built)
    inputs = [tensor for tensor in (*given, *targets) if tensor is not None]
    backends = _backends.get() or _default_backends()
    return Schedule(graph.ordered(outputs), inputs, () if outs else outputs, backends, False)


def _build_nodes(build: Builder, tensors: Sequence[Any], params: tuple[Any, ...], out: Any) -> Any:
    """Runs a builder with extents as numbers, and gives its results the rules that it sets."""
    guards: list[Size] = []
    token = planning.set(guards)
    try:
        built = build(*tensors, *params, out)
    finally:
        planning.reset(token)
    for result in _several(built) if guards else ():
        (result.sources[0] if result.op == "VIEW" else result).guards += tuple(guards)
    return built


def _as_data(
    build: Builder, operands: Sequence[Any], params: tuple[Any, ...], out: Any
) -> list[Any]:
    """The operands as arrays, where they are not tensors or sizes.

    Python's floats are f32, unless the op takes f64, its results' types do not depend on that,
    and one of them could show the difference, as an index or an f64 does.
    """

    def converted(exact: bool) -> list[Any]:
        return [
            x if x is None or isinstance(x, Tensor | Size) else arrays.readable(name, x, exact)
            for name, x in _named(build, operands)
        ]

    def result_types(data: list[Any]) -> list[Any] | None:
        def tensor(kind: Any, x: Any) -> Any:
            if isinstance(x, Size):
                return leaves.number(x, I64)
            return x if x is None or isinstance(x, Tensor) else leaves.leaf(kind, x)

        targets = _like(out, [tensor("out", y) for y in _several(out)])
        try:
            built = _build_nodes(build, [tensor("input", x) for x in data], params, targets)
        except BackendError:
            return None
        return [result.dtype for result in _several(built)]

    exact = converted(exact=True)
    pairs = zip(operands, exact, strict=True)
    if not any(arrays.is_untyped(given) and x.dtype == np.float64 for given, x in pairs):
        return exact
    types = result_types(exact)
    with np.errstate(over="ignore" if types else None):
        rounded = converted(exact=False)
    if types is None or (usual := result_types(rounded)) not in (types, None):
        return rounded
    return rounded if usual and all(each in FLOATS or each.is_block for each in types) else exact


def _add_nodes(build: Builder, operands: tuple[Any, ...], params: tuple[Any, ...], out: Any) -> Any:
    if out is not None:
        targets = [y if isinstance(y, Tensor) else leaves.state(y, "out") for y in _several(out)]
        out = _like(out, targets)
    data = _as_data(build, operands, params, out)
    given = [x if x is None or isinstance(x, Tensor | Size) else leaves.constant(x) for x in data]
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
    writes.record(_several(built), since)
    return built


def _convert_and_call(
    build: Builder, operands: tuple[Any, ...], params: tuple[Any, ...], out: Any
) -> Any:
    """Handles graph tensors, and arrays that the kernels cannot use as they are."""
    given_outs = () if out is None else _several(out)
    if any(isinstance(x, Tensor | Size) for x in (*operands, *given_outs)) or holds_size(params):
        return _add_nodes(build, operands, params, out)
    outs = [arrays.writable("out", each) for each in given_outs]
    stand_ins = tuple(arrays.readable("out", each) for each in outs)

    def separate(name: str, value: Any, data: Any) -> Any:
        if data is None or not _overlaps(data, stand_ins):
            return data
        if isinstance(data, Packed):
            raise InvalidValue(f"out overlaps the packed {name}; it must not")
        position = _position(value, given_outs)
        return data.copy() if position is None else stand_ins[position]

    target = _like(out, stand_ins)
    pairs = zip(_named(build, operands), _as_data(build, operands, params, target), strict=True)
    result = call(build, tuple(separate(*named, data) for named, data in pairs), params, target)
    for given, array, stand_in in zip(given_outs, outs, stand_ins, strict=True):
        arrays.note_write(given)
        if stand_in is not array:
            arrays.raw(array)[...] = arrays.raw(stand_in)
    return result if out is None else out
