"""Backends as a command line names them. Workers open them; the main process never does."""

import argparse
import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import backend
from testops.errors import UsageError
from testops.running.extensions import LOADED

# The options of `backend.get`: the flag that sets each, and the family of backends that takes it.
_FLAGS = {
    "threads": ("--threads", ""),
    "profile": ("--profile", "SIM0"),
    "cores": ("--cores", "SIM0"),
    "buffer_size": ("--buffer-size", "SIM0"),
    "lib": ("--ggml-lib", "ggml"),
    "repack": ("--ggml-repack", "ggml"),
}
_ENVIRONMENT = ("GGML_SIM_TARGET", "GGML_BACKEND_PATH", "GGML_VK_VISIBLE_DEVICES")


@dataclass(frozen=True)
class Spec:
    name: str
    options: tuple[tuple[str, Any], ...] = ()
    factory: type | None = None  # a class that the worker registers under the name

    def open(self) -> backend.Backend:
        return _open(self)

    def describe(self) -> tuple[str, str]:
        """The backend's own name, and what it says of its device."""
        device = self.open()
        return str(device.name), str(getattr(device, "description", ""))

    def command(self, mode: str, *rest: str | Path) -> str:
        """A shell command that runs this mode on this backend, set up as it is now."""
        words = ["python", "-m", "testops", mode, "-b", self.name]
        for option, value in self.options:
            if option in _FLAGS and value is not False:
                words += [_FLAGS[option][0]] if value is True else [_FLAGS[option][0], str(value)]
        words += (word for path in LOADED for word in ("--load", str(path)))
        variables = [f"{n}={shlex.quote(os.environ[n])}" for n in _ENVIRONMENT if n in os.environ]
        return " ".join([*variables, shlex.join([*words, *map(str, rest)])])


@cache
def _open(spec: Spec) -> backend.Backend:
    try:
        if spec.factory:
            backend.register(spec.factory, spec.name)
        return backend.get(spec.name, **dict(spec.options))
    except backend.BackendError as error:
        raise UsageError(str(error)) from None


def _names(lists: list[str] | None) -> list[str]:
    names = [name.strip() for text in lists or () for name in text.split(",") if name.strip()]
    if lists and not names:
        raise UsageError("the name of a backend is empty")
    return list(dict.fromkeys(names))


def _given(args: argparse.Namespace) -> Iterator[tuple[str, str, Any]]:
    """The family, option and value of each flag that was given."""
    for option, (flag, family) in _FLAGS.items():
        value = getattr(args, flag[2:].replace("-", "_"))
        if value is not None and value is not False:
            yield family, option, value


def _spec(args: argparse.Namespace, name: str) -> Spec:
    families = ("", name.partition(":")[0])
    return Spec(name, tuple((o, value) for family, o, value in _given(args) if family in families))


def rivals(args: argparse.Namespace) -> list[Spec]:
    return [_spec(args, name) for name in _names(getattr(args, "vs", None))]


def specs(args: argparse.Namespace) -> list[Spec]:
    """The backends of -b, each with the flags that apply to it."""
    chosen = [_spec(args, name) for name in _names(args.backend) or ["SIM0"]]
    used = {option for spec in chosen + rivals(args) for option, _ in spec.options}
    for family, option, _ in _given(args):
        # A libggml also names the ops of an exported graph, and runs a model file.
        has_other_use = any(getattr(args, name, None) for name in ("test_file", "model"))
        if option not in used and not (option == "lib" and has_other_use):
            raise UsageError(f"{_FLAGS[option][0]} applies to {family}, which -b does not name")
    return chosen
