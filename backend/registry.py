"""Backends by name. Nothing is imported or opened until it is asked for."""

import importlib
import inspect
import sys
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any
lazy from importlib.metadata import entry_points
lazy from importlib.util import module_from_spec, spec_from_file_location
lazy from pathlib import Path

from backend.device import Backend
from backend.errors import (
    BackendError,
    InvalidType,
    InvalidValue,
    Unavailable,
    UnknownBackend,
    suggest,
)

ENTRY_POINT_GROUP = "ggml_sim.backends"

_BUILT_IN = {"SIM0": "backend.devices.sim:Sim", "CPU": "backend.devices.cpu:Cpu"}
_FAMILIES = {"ggml": "backend.devices.ggml", "torch": "backend.devices.torch"}
_registered: dict[str, Any] = {}

type BackendLike = str | Backend | type[Backend]


def register[T](backend: T, name: str | None = None) -> T:
    """Lets `get`, `compile` and `using` find a backend by name. It also serves as a decorator.

    Parameters
    ----------
    backend
        A class, a factory or an instance. It is returned.
    name
        By default its own `name`. A built-in backend's is refused.
    """
    name = name or getattr(backend, "name", None)
    if not isinstance(name, str) or not name:
        raise InvalidValue(f"backend is {backend!r}; it must have a name")
    if name in _BUILT_IN:
        raise InvalidValue(f"name is {name}; that is a built-in backend's")
    _registered[name] = backend
    return backend


def _entry_points() -> dict[str, Any]:
    return {entry.name: entry for entry in entry_points(group=ENTRY_POINT_GROUP)}


def available() -> list[str]:
    """The names that `get` knows, apart from `ggml:<device>`, `torch:<device>` and files."""
    return list(dict.fromkeys([*_BUILT_IN, *_registered, *_entry_points()]))


@cache
def load_module(name: str, path: str | Path) -> Any:
    """The module in a Python file or an extension, which need not be on the import path."""
    spec = spec_from_file_location(name, path)
    assert spec and spec.loader, "both kinds of file have a loader"
    module = sys.modules[spec.name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _find(name: str) -> Any:
    if name in _registered:
        return _registered[name]
    if name in _BUILT_IN:
        module, _, attribute = _BUILT_IN[name].partition(":")
        return getattr(importlib.import_module(module), attribute)
    path, _, attribute = name.rpartition(":")
    if path.endswith(".py"):
        if not Path(path).is_file():
            raise UnknownBackend(f"unknown backend '{name}'; there is no file {path}")
        file = Path(path).resolve()
        members = vars(load_module(f"_backend_file_{abs(hash(file))}", file))
        if attribute not in members:
            classes = [key for key, value in members.items() if hasattr(value, "supports_op")]
            raise UnknownBackend(f"{path} has no '{attribute}'; {suggest(attribute, classes)}")
        return members[attribute]
    family, _, device = name.partition(":")
    if family in _FAMILIES and device:
        return partial(importlib.import_module(_FAMILIES[family]).open_device, device)
    if entry := _entry_points().get(name):
        return entry.load()
    if name.endswith(".py"):
        raise UnknownBackend(f"unknown backend '{name}'; name its class too, as {name}:Class")
    known = [*available(), "ggml:CPU", "torch:cpu"]
    raise UnknownBackend(f"unknown backend '{name}'; {suggest(name, known)}")


def _checked(backend: Any) -> Backend:
    missing = [part for part in ("name", "supports_op", "compute") if not hasattr(backend, part)]
    if missing:
        raise InvalidType(f"{backend!r} is not a backend; it lacks {' and '.join(missing)}")
    checked: Backend = backend
    return checked


def _open(name: str, found: Any, options: dict[str, Any]) -> Backend:
    ready = not isinstance(found, type) and (hasattr(found, "compute") or not callable(found))
    factory: Callable[..., Any] = (lambda: found) if ready else found
    parameters = inspect.signature(factory).parameters
    if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters.values()):
        if "threads" not in parameters:
            options.pop("threads", None)  # a hint, which a backend without threads may ignore
        if unknown := [option for option in options if option not in parameters]:
            raise InvalidValue(f"backend {name} has no option {unknown[0]}")
    return _checked(factory(**options))


def get(name: str, /, **options: Any) -> Backend:
    """Opens a backend.

    Parameters
    ----------
    name
        One of `available()`, `ggml:<device>`, `torch:<device>` or `FILE.py:Class`.
    **options
        Arguments of its constructor, such as `threads`. Those that are None are left out.

    Raises
    ------
    UnknownBackend
        If no backend has that name.
    Unavailable
        If its extension, library or package cannot be loaded.
    """
    if not isinstance(name, str):
        raise InvalidType(f"name is {name!r}; it must be a string")
    try:
        given = {option: value for option, value in options.items() if value is not None}
        return _open(name, _find(name.strip()), given)
    except BackendError:
        raise
    except Exception as error:
        raise Unavailable(f"cannot open {name}: {type(error).__name__}: {error}") from error


def resolve(backends: Any) -> tuple[Backend, ...]:
    """Backends from a list of names, classes and instances, or from a single one."""
    several = isinstance(backends, Iterable) and not isinstance(backends, str)
    found = tuple(
        get(each) if isinstance(each, str) else _checked(each() if isinstance(each, type) else each)
        for each in (backends if several else [backends])
    )
    if not found:
        raise InvalidValue("backends is empty; it must list at least one")
    return found
