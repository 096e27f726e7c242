"""Golden folders. One for any case has `case.json`; one in PyPTO's terms has `matmul.json`."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import backend
from testops.case import parse
from testops.cases import RECORDS
from testops.cases.products.mul_mat_tiles import Matmul
from testops.check import make_inputs
from testops.data.inputs import storage
from testops.errors import UsageError
from testops.files import text as files
from testops.files.fields import Field
from testops.files.raw import read_array
from testops.judging.rig import Rig
from testops.spec.params import CaseError
from testops.spec.record import Case
from testops.spec.values import Value

FORMAT = "ggml-sim golden"


class Stored(NamedTuple):
    """An array as a file holds it."""

    label: str
    file: str
    type: str
    shape: tuple[int, ...]

    def read(self, path: Path) -> Value:
        return read_array(path, self.type, self.shape)


def compute(case: Case, inputs: dict[str, Value], device: backend.Backend) -> dict[str, Value]:
    rig = Rig(case)
    rig.load(inputs)
    backend.compile(list(rig.graph()), [device]).run()
    return rig.take_outputs()


class Folder:
    """A case's operands under their own names, each packed, whatever its layout in the case."""

    MANIFEST, VERSION = "case.json", 2

    def __init__(self, path: Path, case: Case) -> None:
        self.path, self.case = path, case
        inputs, outputs = case.record.inputs(case), case.record.outputs(case)
        self.inputs = {n: Stored(n, f"{n}.bin", o.type, o.shape) for n, o in inputs.items()}
        self.outputs = {
            n: Stored(n, f"{n}_golden.bin", o.type, o.shape) for n, o in outputs.items()
        }
        self._views = {name for name, operand in inputs.items() if operand.within}

    def read_inputs(self) -> dict[str, Value]:
        """An input that is only a view of another has no file."""
        return {
            name: stored.read(self.path / stored.file)
            for name, stored in self.inputs.items()
            if name not in self._views or (self.path / stored.file).exists()
        }

    def write(self, seed: int, overwrite: bool) -> list[str]:
        """Writes every file or none, and gives their names. Answers are float64's, rounded once."""
        if self.path.exists() and not self.path.is_dir():
            raise UsageError(f"cannot write to {self.path}: it is not a folder")
        for other in {Folder.MANIFEST, MatmulFolder.MANIFEST} - {self.MANIFEST}:
            if (self.path / other).exists():
                raise UsageError(f"{self.path} has a {other}; choose another folder")
        inputs = self._draw(seed)
        outputs = compute(self.case, inputs, backend.get("CPU"))
        contents = {self.inputs[n].file: self._bytes(n, value) for n, value in inputs.items()}
        contents |= {self.outputs[n].file: storage(value).tobytes() for n, value in outputs.items()}
        manifest = {"format": FORMAT, "version": self.VERSION, **self._described(inputs)}
        contents[self.MANIFEST] = (json.dumps(manifest | {"seed": seed}) + "\n").encode()
        self.path.mkdir(parents=True, exist_ok=True)
        files.write_together(self.path, contents, overwrite=overwrite)
        return list(contents)

    def _draw(self, seed: int) -> dict[str, Value]:
        return make_inputs(self.case, seed)

    def _bytes(self, name: str, value: Value) -> bytes:
        return storage(value).tobytes()

    def _described(self, inputs: dict[str, Value]) -> dict[str, Any]:
        def listed(arrays: list[Stored]) -> dict[str, Any]:
            return {a.label: {"file": a.file, "type": a.type, "shape": a.shape} for a in arrays}

        return {
            "case": self.case.spelling,
            "inputs": listed([self.inputs[name] for name in inputs]),
            "outputs": listed([*self.outputs.values()]),
        }


class MatmulFolder(Folder):
    """`a (m, k) @ b (k, n) = c`, where the case has `x`, `w (n, k)` and `out`, each of rank 4."""

    MANIFEST, VERSION = "matmul.json", 1

    def __init__(self, path: Path, matmul: Matmul) -> None:
        try:
            super().__init__(path, matmul.case(RECORDS["MUL_MAT"]))
        except CaseError as error:
            raise UsageError(f"the matmul of {path} is not valid: {error}") from None
        self._matmul = matmul
        type_in, type_out, m, k, n, _, trans_b = matmul
        self.inputs = {
            "x": Stored("a", "a.bin", type_in, (m, k)),
            "w": Stored("b", "b.bin", type_in, (n, k) if trans_b else (k, n)),
        }
        self.outputs = {"out": Stored("c", "c_golden.bin", type_out, (m, n))}

    def _turned(self, name: str, value: Value) -> Any:
        """Between the case's order of axes and the file's, either way."""
        return storage(value).mT if name == "w" and not self._matmul.trans_b else value

    def read_inputs(self) -> dict[str, Value]:
        return {n: self._turned(n, value)[None, None] for n, value in super().read_inputs().items()}

    def _draw(self, seed: int) -> dict[str, Value]:
        return make_inputs(self._matmul._replace(tile=None).case(self.case.record), seed)

    def _bytes(self, name: str, value: Value) -> bytes:
        return super()._bytes(name, self._turned(name, value))

    def _described(self, inputs: dict[str, Value]) -> dict[str, Any]:
        tile = self._matmul.tile
        return self._matmul._asdict() | {"tile": tile and tile._asdict()}


def _manifest(folder: Path, kind: type[Folder]) -> Field:
    path = folder / kind.MANIFEST
    return Field(files.read_versioned(path, FORMAT, kind.VERSION), str(path))


def read_case(folder: Path) -> Case:
    field = _manifest(folder, Folder).member("case")
    try:
        return parse(field.of(str))
    except CaseError as error:
        field.refuse(f"cannot be run: {error}")


def read_matmul(folder: Path) -> Matmul:
    document = _manifest(folder, MatmulFolder)
    tile = None
    if cube := document.get("tile"):
        m, k, n = (cube.member(axis).integers() for axis in "mkn")
        tile = backend.CubeTile(m, k, n, cube.member("split_k").of(bool))
    type_in, type_out = (document.member(key).of(str) for key in ("type_in", "type_out"))
    rows, depth, columns = (document.member(axis).integer() for axis in "mkn")
    trans_b = document.member("trans_b").of(bool)
    return Matmul(type_in, type_out, rows, depth, columns, tile, trans_b)
