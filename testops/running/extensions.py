"""The files of --load, which add ops. They run before any worker is forked."""

import runpy
from collections.abc import Iterable
from pathlib import Path

from testops.errors import UsageError

LOADED: list[Path] = []


def load(paths: Iterable[Path]) -> None:
    for path in dict.fromkeys(paths):
        if not path.is_file():
            raise UsageError(f"--load: there is no file {path}")
        try:
            runpy.run_path(str(path))
        except Exception as error:
            raise UsageError(f"--load {path} raised {type(error).__name__}: {error}") from None
        LOADED.append(path)
