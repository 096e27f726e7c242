"""Loads the C extension, and turns its statuses into errors."""

import importlib
from pathlib import Path
from typing import Any

from backend import errors
from backend.registry import load_module

_ROOT = Path(__file__).parents[3]
_REBUILD = f"run `python build.py` or `pip install .` in {_ROOT}"


def _checkout_digest() -> str | None:
    if not (_ROOT / "csrc" / "api.h").exists():
        return None
    return str(load_module("_ggml_sim_build", _ROOT / "build.py").source_digest())


def _load() -> tuple[Any, Any, Any]:
    try:
        core = importlib.import_module("backend.devices.sim._core")
    except ImportError as error:
        raise errors.Unavailable(f"SIM0's C extension is not built ({error}): {_REBUILD}") from None
    if _checkout_digest() not in (None, core.ffi.string(core.lib.source_digest()).decode()):
        raise errors.Unavailable(f"SIM0's C extension is older than csrc/: {_REBUILD}")
    try:
        return core.ffi, core.lib, load_module("backend.devices.sim._replay", str(core.__file__))
    except ImportError as error:
        raise errors.Unavailable(f"SIM0's C extension cannot be used: {error}") from None


ffi, lib, replays = _load()  # the last is csrc/python/replay.c

_ERRORS = {
    lib.SIM_UNSUPPORTED: errors.Unsupported,
    lib.SIM_INVALID: errors.InvalidValue,
    lib.SIM_BAD_INDEX: errors.InvalidIndex,
    lib.SIM_NO_MEMORY: errors.OutOfMemory,
}
_interruptions: list[BaseException] = []  # only the main thread handles signals


def poll_signals(context: Any) -> int:
    """Entering Python runs the pending signal handlers. If one raises, C is told to stop."""
    return 0


ffi.def_extern(error=1, onerror=lambda _, raised, __: _interruptions.append(raised))(poll_signals)


def text(string: Any) -> str:
    return str(ffi.string(string).decode(errors="replace"))


def failure(status: int, message: str) -> BaseException:
    if status == lib.SIM_INTERRUPTED:
        return _interruptions.pop()
    return _ERRORS[status](message)


def target() -> str:
    """The instruction set in use."""
    error = ffi.new("sim_error *")
    name = lib.sim_target(error)
    if not name:
        raise errors.Unavailable(text(error.message))
    return text(name)
