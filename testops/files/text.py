"""Reading users' files within limits, and writing files whole or not at all."""

import codecs
import json
import os
import uuid
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from testops.errors import UsageError

MAX_TEXT_BYTES = 64 << 20


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    """The text of a file or pipe. Windows PowerShell redirects a log as UTF-16."""
    with path.open("rb") as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise UsageError(f"{path} is larger than the limit of {limit >> 20} MiB")
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return data.decode("utf-16" if utf16 else "utf-8-sig", errors="replace")


def read_versioned(
    path: Path, kind: str, version: int, limit: int = MAX_TEXT_BYTES
) -> dict[str, Any]:
    """A JSON object whose `format` and `version` are the given ones."""
    text = read_text(path, limit)
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(document, dict) or document.get("format") != kind:
        raise UsageError(f"{path} is not a {kind} file")
    if document.get("version") != version:
        found = f"{document.get('version')!r:.20}"
        raise UsageError(f"{path} has version {found}; this release reads version {version}")
    return document


def check_writable(path: Path, *, overwrite: bool = False) -> None:
    """Raises now what `write_new` would raise after a long run."""
    if not path.parent.is_dir():
        raise UsageError(f"cannot write {path}: there is no folder {path.parent}")
    if path.exists() and not path.is_file():
        raise UsageError(f"cannot write {path}: it is not a regular file")
    if path.exists() and not overwrite:
        raise UsageError(f"{path} exists; pass --overwrite to replace it")


def _write_whole(path: Path, data: bytes) -> None:
    with path.open("xb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def _scratch(folder: Path) -> Path:
    return folder / f".partial-{uuid.uuid4().hex}"


def write_new(path: Path, data: bytes, *, overwrite: bool = False) -> None:
    check_writable(path, overwrite=overwrite)
    scratch = _scratch(path.parent)
    try:
        _write_whole(scratch, data)
        scratch.replace(path)
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
    finally:
        scratch.unlink(missing_ok=True)


def write_together(folder: Path, contents: Mapping[str, bytes], *, overwrite: bool = False) -> None:
    """Writes all of these files or none. At no moment is a new one beside an old one."""
    paths = [folder / name for name in contents]
    for path in paths:
        check_writable(path, overwrite=overwrite)
    new = {path: _scratch(folder) for path in paths}
    old = {path: _scratch(folder) for path in paths if os.path.lexists(path)}
    try:
        for path, data in zip(paths, contents.values(), strict=True):
            _write_whole(new[path], data)
        with ExitStack() as undo:
            for source, target in [*old.items(), *((new[path], path) for path in paths)]:
                undo.callback(_move_back, source, target)
                source.replace(target)
            undo.pop_all()
    except OSError as error:
        raise UsageError(f"cannot write in {folder}: {error.strerror}") from None
    finally:
        for scratch in new.values():
            scratch.unlink(missing_ok=True)
    for scratch in old.values():
        scratch.unlink()


def _move_back(source: Path, target: Path) -> None:
    if not os.path.lexists(source):
        target.replace(source)
