"""The way into every op: add a node if an argument is a graph tensor, or else run at once.

An eager call is a tiny compiled graph, kept under the layout of its arrays and its parameters.
"""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cache, partial
from typing import Any, TypeAlias

import numpy as np

from backend import allocation, arrays, graph, leaves, registry
from backend.device import Backend
from backend.errors import InvalidValue
from backend.executor import DEFAULT_BACKENDS, Schedule
from backend.quantized import Packed, Quantized
from backend.tensor import Tensor

# Takes an op's operands as tensors, its parameters, then `out`; checks them and makes the nodes.
Builder: TypeAlias = Callable[..., Any]

_ARRAYS = frozenset((np.ndarray, np.memmap))
_MAX_SCHEDULES = 1024
_schedules: dict[tuple[Any, ...], Schedule] = {}
_backends: ContextVar[tuple[Backend, ...] | None] = ContextVar("backends", default=None)
_default_backends = cache(partial(registry.resolve, DEFAULT_BACKENDS))


@contextlib.contextmanager
def using(*backends: Any) -> Iterator[None]:
    """Sends this thread's eager calls to the first of `backends` that supports each."""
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
    if out is not None:
        if type(out) is tuple and (
            any(y is None for y in out) or (out and _overlaps(out[0], out[1:]))
        ):
            raise InvalidValue("out must hold a separate array for each output")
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
        if not all(map(arrays.is_native, frame)):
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


def _several(out: Any) -> tuple[Any, ...]:
    return out if type(out) is tuple else (out,)


def _overlaps(x: Any, out: Any) -> bool:
    if type(out) is tuple:
        return any(_overlaps(x, each) for each in out)
    return np.may_share_memory(arrays.raw(x), arrays.raw(out))


def _names(build: Builder) -> tuple[str, ...]:
    return build.__code__.co_varnames


def _compile(
    build: Builder, operands: tuple[Any, ...], params: tuple[Any, ...], out: Any
) -> Schedule:
    outs = () if out is None else _several(out)
    targets = tuple(leaves.leaf("out", arrays.writable("out", each)) for each in outs)
    given = [
        None if x is None else leaves.leaf("input", arrays.readable(name, x))
        for name, x in zip(_names(build), operands, strict=False)
    ]
    tensors = [
        targets[0] if x is not None and x is out else tensor
        for x, tensor in zip(operands, given, strict=True)
    ]
    built = build(*tensors, *params, targets if type(out) is tuple else next(iter(targets), None))
    outputs = _several(built)
    inputs = [tensor for tensor in (*given, *targets) if tensor is not None]
    backends = _backends.get() or _default_backends()
    return Schedule(graph.ordered(outputs), inputs, () if outs else outputs, backends, False)


def _add_nodes(build: Builder, operands: tuple[Any, ...], params: tuple[Any, ...], out: Any) -> Any:
    tensors = [
        x if x is None or isinstance(x, Tensor) else leaves.constant(x, name)
        for name, x in zip(_names(build), operands, strict=False)
    ]
    if out is not None:
        targets = [y if isinstance(y, Tensor) else leaves.state(y, "out") for y in _several(out)]
        out = tuple(targets) if type(out) is tuple else targets[0]
    return build(*tensors, *params, out)


def _convert_and_call(
    build: Builder, operands: tuple[Any, ...], params: tuple[Any, ...], out: Any
) -> Any:
    """Handles graph tensors, and arrays that the kernels cannot use as they are."""
    if any(isinstance(x, Tensor) for x in (*operands, *_several(out))):
        return _add_nodes(build, operands, params, out)
    outs = [] if out is None else [arrays.writable("out", each) for each in _several(out)]
    stand_ins = tuple(arrays.readable("out", each) for each in outs)

    def convert(name: str, value: Any) -> Any:
        data = None if value is None else arrays.readable(name, value)
        if data is None or not _overlaps(data, stand_ins):
            return data
        if isinstance(data, Packed):
            raise InvalidValue(f"out overlaps the packed {name}; it must not")
        return stand_ins[0] if value is out else data.copy()

    converted = tuple(map(convert, _names(build), operands))
    if out is None:
        return call(build, converted, params)
    call(build, converted, params, stand_ins if type(out) is tuple else stand_ins[0])
    for target, stand_in in zip(outs, stand_ins, strict=True):
        if stand_in is not target:
            arrays.raw(target)[...] = arrays.raw(stand_in)
    return out
