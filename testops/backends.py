"""Backends as a command line names them. Workers open them; the main process never does."""

import argparse
import os
import shlex
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import backend
from testops.errors import UsageError

# For each family of backends: its flags, and the options of `backend.get` that they set.
_FAMILY_FLAGS = {
    "SIM0": {
        "--profile": "profile",
        "--cores": "cores",
        "--buffer-size": "buffer_size",
    },
    "ggml": {"--ggml-lib": "lib", "--ggml-repack": "repack"},
}
_ENVIRONMENT = ("GGML_SIM_TARGET", "GGML_BACKEND_PATH", "GGML_VK_VISIBLE_DEVICES")


@dataclass(frozen=True)
class Spec:
    name: str
    settings: tuple[tuple[str, str, Any], ...] = ()  # flag, option, value

    def open(self) -> backend.Backend:
        return _open(self)

    def describe(self) -> tuple[str, str]:
        """The backend's own name, and what it says of its device."""
        device = self.open()
        return str(device.name), str(getattr(device, "description", ""))

    def command(self, mode: str, *rest: str | Path) -> str:
        """A shell command that runs this mode on this backend, set up as it is now."""
        words = ["python", "-m", "testops", mode, "-b", self.name]
        for flag, _, value in self.settings:
            words += [flag] if value is True else [flag, str(value)]
        variables = [
            f"{n}={shlex.quote(os.environ[n])}" for n in _ENVIRONMENT if n in os.environ
        ]
        return " ".join([*variables, shlex.join([*words, *map(str, rest)])])


@cache
def _open(spec: Spec) -> backend.Backend:
    try:
        return backend.get(
            spec.name, **{option: value for _, option, value in spec.settings}
        )
    except backend.BackendError as error:
        raise UsageError(str(error)) from None


def _names(lists: list[str] | None) -> list[str]:
    names = [
        name.strip() for text in lists or () for name in text.split(",") if name.strip()
    ]
    if lists and not names:
        raise UsageError("the name of a backend is empty")
    return list(dict.fromkeys(names))


def _given(
    args: argparse.Namespace, flags: dict[str, str]
) -> list[tuple[str, str, Any]]:
    values = ((flag, getattr(args, flag[2:].replace("-", "_"))) for flag in flags)
    return [
        (flag, flags[flag], v) for flag, v in values if v is not None and v is not False
    ]


def _family(name: str) -> str:
    return name.partition(":")[0]


def _spec(args: argparse.Namespace, name: str) -> Spec:
    flags = {"--threads": "threads", **_FAMILY_FLAGS.get(_family(name), {})}
    return Spec(name, tuple(_given(args, flags)))


def rivals(args: argparse.Namespace) -> list[Spec]:
    return [_spec(args, name) for name in _names(getattr(args, "vs", None))]


def specs(args: argparse.Namespace) -> list[Spec]:
    """The backends of -b, each with the flags that apply to it."""
    chosen = [_spec(args, name) for name in _names(args.backend) or ["SIM0"]]
    families = {_family(spec.name) for spec in chosen + rivals(args)}
    for family, flags in _FAMILY_FLAGS.items():
        if family not in families and (unused := _given(args, flags)):
            raise UsageError(
                f"{unused[0][0]} applies to {family}, which -b does not name"
            )
    return chosen
