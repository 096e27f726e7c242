"""The way into every op: add a node if an argument is a graph tensor, or else run at once.

An eager call is a tiny compiled graph, kept under the layout of its arrays and its parameters.
If all of it runs on SIM0, later calls like it are recognised and made in C.
"""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

import numpy as np

from backend import arrays, graph, leaves, registry
from backend.building import SYMBOLS, Builder, add_nodes, as_data, like_out, named, outs_of, several
from backend.device import Backend
from backend.errors import InvalidValue
from backend.executor import DEFAULT_BACKENDS, Schedule
from backend.extents import holds_size
from backend.packed import Packed
from backend.quantized import Quantized

_ARRAYS = frozenset((np.ndarray, np.memmap))
_PLAIN_PARAMS = frozenset((int, bool, str, type(None)))
_MAX_SCHEDULES = 1024
_schedules: dict[tuple[Any, ...], Schedule] = {}
_replays: dict[bytes, Any] = {}  # those of the schedules that C can repeat, under its own keys
_replay: Callable[..., Any] | None = None  # which does so, once SIM0 is loaded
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
    if _replay is not None:
        result = _replay(_backends.get(), build, operands, params, out, _replays)
        if result is not None:
            return result
    return _look_up_and_call(build, operands, params, out)


def _look_up_and_call(
    build: Builder, operands: tuple[Any, ...], params: tuple[Any, ...], out: Any
) -> Any:
    backends = _backends.get()
    key: list[Any] = [build, backends]
    frame, outs = [], outs_of(out)
    for x in (*operands, *outs):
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
    if type(out) is tuple and any(y is None or _overlaps(y, out[:i]) for i, y in enumerate(out)):
        raise InvalidValue("out must hold a separate array for each output")
    if out is not None:
        key.append(type(out) is tuple)
        for x in operands:
            key.append(position := _position(x, outs))
            if position is None and x is not None and _overlaps(x, outs):
                return _convert_and_call(build, operands, params, out)
    _spell_out(params, key)

    schedule, hashable = None, True
    try:
        schedule = _schedules.get(tuple(key))
    except TypeError:
        hashable = False
    if schedule is not None:
        results = schedule.run(frame)
    elif holds_size(params) or not all(map(arrays.is_native, frame)):
        return _convert_and_call(build, operands, params, out)
    else:
        schedule = _compile(build, operands, params, out)
        results = schedule.run(frame)
        if hashable:
            _keep(tuple(key), schedule, (backends, build, operands, params, out))
    if out is not None:
        return out
    return results[0] if len(results) == 1 else tuple(results)


def _keep(key: tuple[Any, ...], schedule: Schedule, call: tuple[Any, ...]) -> None:
    global _replay
    if len(_schedules) >= _MAX_SCHEDULES:
        _schedules.clear()
        _replays.clear()
    _schedules[key] = schedule
    match schedule.programs:
        case [program] if hasattr(program, "keep_for_replay"):
            _replay = program.keep_for_replay(_replays, call, key, schedule)


def _spell_out(values: Sequence[Any], key: list[Any]) -> None:
    """Adds parameters to a key, so as to tell apart equal ones: 1 and 1.0, or 0.0 and -0.0."""
    key.append(len(values))
    for value in values:
        key.append(kind := type(value))
        if kind in _PLAIN_PARAMS:
            key.append(value)
        elif isinstance(value, (float, np.floating)):
            key += (value, math.copysign(1, value))
        elif isinstance(value, (tuple, list)):
            _spell_out(value, key)
        elif kind is np.ndarray:
            _spell_out((value.dtype, value.tolist()), key)
        else:
            is_number = hasattr(kind, "__index__") or hasattr(kind, "__float__")
            may_change = is_number and not isinstance(value, (int, np.generic))  # as a tensor may
            key.append([] if may_change else value)  # with no hash, the call is not kept


def _position(x: Any, outs: tuple[Any, ...]) -> int | None:
    for position, y in enumerate(outs):
        if x is y:
            return position
    return None


def _overlaps(x: Any, outs: tuple[Any, ...]) -> bool:
    return any(np.may_share_memory(arrays.raw(x), arrays.raw(y)) for y in outs)


def _compile(
    build: Builder, operands: tuple[Any, ...], params: tuple[Any, ...], out: Any
) -> Schedule:
    outs = outs_of(out)
    targets = tuple(leaves.leaf("out", arrays.writable("out", each)) for each in outs)
    given = [
        None if x is None else leaves.leaf("input", arrays.readable(name, x))
        for name, x in named(build, operands)
    ]
    tensors = [
        tensor if (position := _position(x, outs)) is None else targets[position]
        for x, tensor in zip(operands, given, strict=True)
    ]
    built = build(*tensors, *params, like_out(out, targets))
    outputs = several(built)
    inputs = [tensor for tensor in (*given, *targets) if tensor is not None]
    backends = _backends.get() or _default_backends()
    return Schedule(graph.ordered(outputs), inputs, () if outs else outputs, backends, False)


def _convert_and_call(
    build: Builder, operands: tuple[Any, ...], params: tuple[Any, ...], out: Any
) -> Any:
    """Handles graph tensors, and arrays that the kernels cannot use as they are."""
    given_outs = outs_of(out)
    if any(isinstance(x, SYMBOLS) for x in operands + given_outs) or holds_size(params):
        return add_nodes(build, operands, params, out)
    if out is None:
        return call(build, tuple(as_data(build, operands, params, None)), params)
    outs = [arrays.writable("out", each) for each in given_outs]
    stand_ins = tuple(arrays.readable("out", each) for each in outs)

    def separate(name: str, value: Any, data: Any) -> Any:
        if data is None or not _overlaps(data, stand_ins):
            return data
        if isinstance(data, Packed):
            raise InvalidValue(f"out overlaps the packed {name}; it must not")
        position = _position(value, given_outs)
        if position is not None:
            return stand_ins[position]
        same = [y for y in stand_ins if arrays.is_same_view(data, y)]
        return same[0] if same else data.copy()

    target = like_out(out, stand_ins)
    pairs = zip(named(build, operands), as_data(build, operands, params, target), strict=True)
    call(build, tuple(separate(*given, data) for given, data in pairs), params, target)
    for given, array, stand_in in zip(given_outs, outs, stand_ins, strict=True):
        arrays.note_write(given)
        if stand_in is not array:
            arrays.raw(array)[...] = arrays.raw(stand_in)
    return out
