"""Repro bundles: a folder with a failing case, its arrays as raw bytes, and a picture.

The case string alone gives each input's name, type and shape, so a bundle cannot ask for more
memory than a case may take, nor name a file.
"""

import hashlib
import itertools
import json
import math
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import backend
from testops.case import parse
from testops.check import Evidence
from testops.data.inputs import storage
from testops.errors import UsageError
from testops.files.fields import Field
from testops.files.raw import byte_shape, read_array
from testops.files.text import read_versioned, write_new
from testops.spec.params import CaseError
from testops.spec.record import Case
from testops.spec.values import Value
lazy from testops.report.picture import error_map  # Pillow is slow to import

FORMAT = "testops-bundle"
VERSION = 1
_MANIFEST = "bundle.json"
_MAX_MANIFEST_BYTES = 1 << 20


@dataclass(frozen=True)
class Bundle:
    path: Path
    case: Case
    seed: int
    backend: str  # as -b named it
    input_names: tuple[str, ...]
    earlier: tuple[Case, ...] = ()  # it fails only after these

    def inputs(self) -> dict[str, Value]:
        operands = self.case.record.inputs(self.case)
        return {
            n: read_array(self._file(n), operands[n].type, operands[n].shape)
            for n in self.input_names
        }

    def _file(self, name: str) -> Path:
        return self.path / f"input-{name}.bin"

    def check_files(self) -> None:
        operands = self.case.record.inputs(self.case)
        if strangers := set(self.input_names) - operands.keys():
            raise UsageError(f"{self.path}: {min(strangers)!r:.40} is not an input of its case")
        for name, operand in operands.items():
            if operand.within and name not in self.input_names:
                continue
            file, size = self._file(name), math.prod(byte_shape(operand.type, operand.shape))
            if name not in self.input_names or not file.is_file():
                raise UsageError(f"{self.path}: the input {name} is missing")
            if file.stat().st_size != size:
                raise UsageError(f"{file} has {file.stat().st_size} bytes; its case needs {size}")


def read(path: Path) -> Bundle:
    manifest = read_versioned(path / _MANIFEST, FORMAT, VERSION, _MAX_MANIFEST_BYTES)
    for key, kind in {"case": str, "seed": int, "backend": str, "input": dict}.items():
        if type(manifest.get(key)) is not kind:
            raise UsageError(f"{path / _MANIFEST}: {key!r} is missing or of the wrong type")
    try:
        case = parse(manifest["case"])
        after = Field(manifest, str(path / _MANIFEST)).get("after")
        earlier = tuple(parse(each.of(str)) for each in after.items()) if after else ()
    except CaseError as error:
        raise UsageError(f"{path / _MANIFEST}: {error}") from None
    names = tuple(manifest["input"])
    bundle = Bundle(path, case, manifest["seed"], manifest["backend"], names, earlier)
    bundle.check_files()
    return bundle


def add_earlier(path: Path, cases: Sequence[object]) -> None:
    """Has `replay` run these cases first, on the inputs that the bundle's seed gives them."""
    manifest = read_versioned(path / _MANIFEST, FORMAT, VERSION, _MAX_MANIFEST_BYTES)
    text = json.dumps(manifest | {"after": [str(case) for case in cases]}, indent=1) + "\n"
    write_new(path / _MANIFEST, text.encode(), overwrite=True)


def find(paths: Sequence[Path]) -> Iterator[Bundle]:
    """Each path is a bundle, its bundle.json, or a folder of bundles."""
    for path in paths:
        patterns = (_MANIFEST, f"[!.]*/{_MANIFEST}")
        manifests = [path] if path.name == _MANIFEST else []
        manifests += sorted(found for pattern in patterns for found in path.glob(pattern))
        if not manifests:
            raise UsageError(f"{path} is neither a bundle nor a folder of bundles")
        yield from (read(manifest.parent) for manifest in manifests)


def _write_files(folder: Path, manifest: dict[str, Any], evidence: Evidence) -> None:
    groups = {"input": evidence.inputs, "expected": evidence.expected, "actual": evidence.actual}
    for group, values in groups.items():
        manifest[group] = {}
        for name, value in values.items():
            type = backend.dtype(value.dtype).name
            manifest[group][name] = {"type": type, "shape": value.shape}
            (folder / f"{group}-{name}.bin").write_bytes(storage(value).tobytes())
    for name, excess in evidence.excess.items():
        if excess.size:
            (folder / f"error-{name}.png").write_bytes(error_map(excess, manifest["case"]))
    (folder / _MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")


def save(staging: Path, case: Case, seed: int, backend_name: str, evidence: Evidence) -> Path:
    """Writes a bundle in `staging`, then moves it beside that folder under an unused name."""
    manifest = {
        "format": FORMAT,
        "version": VERSION,
        "case": str(case),
        "seed": seed,
        "backend": backend_name,
        "message": evidence.result.message,
        "details": evidence.result.details,
    }
    stem = f"{case.op}-{hashlib.sha256(str(case).encode()).hexdigest()[:10]}"
    names = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    with tempfile.TemporaryDirectory(dir=staging) as scratch:
        folder = Path(scratch, stem)
        folder.mkdir()
        _write_files(folder, manifest, evidence)
        unused = next(name for name in names if not (staging.parent / name).exists())
        return folder.rename(staging.parent / unused)
