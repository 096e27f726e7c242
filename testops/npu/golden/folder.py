"""The files of a golden folder. The .bin files are raw, little-endian and row-major."""

import json
from pathlib import Path

import numpy as np

import backend
from testops.cases import RECORDS
from testops.cases.products.mul_mat_tiles import Matmul
from testops.check import make_inputs
from testops.data.inputs import plain
from testops.errors import UsageError
from testops.files import text as files
from testops.files.fields import Field
from testops.spec.values import Array

A, B, GOLDEN, MANIFEST = "a.bin", "b.bin", "c_golden.bin", "matmul.json"
FORMAT, VERSION = "ggml-sim golden", 1


def read_matrix(path: Path, type: str, shape: tuple[int, int]) -> Array:
    dtype = backend.dtype(type).numpy
    wanted = shape[0] * shape[1] * dtype.itemsize
    with path.open("rb") as file:
        data = file.read(wanted + 1)
    if len(data) != wanted:
        found = len(data) if len(data) < wanted else max(path.stat().st_size, len(data))
        raise UsageError(f"{path} has {found} bytes; {type}{list(shape)} takes {wanted}")
    return np.frombuffer(data, dtype).reshape(shape)


def read_factors(folder: Path, matmul: Matmul) -> tuple[Array, Array]:
    """`a (m, k)` and `b (k, n)`, which is a transposed view where the file holds `(n, k)`."""
    a = read_matrix(folder / A, matmul.type_in, (matmul.m, matmul.k))
    if matmul.trans_b:
        return a, read_matrix(folder / B, matmul.type_in, (matmul.n, matmul.k)).T
    return a, read_matrix(folder / B, matmul.type_in, (matmul.k, matmul.n))


def read_product(path: Path, matmul: Matmul) -> Array:
    return read_matrix(path, matmul.type_out, (matmul.m, matmul.n))


def read_manifest(folder: Path) -> Matmul:
    path = folder / MANIFEST
    document = Field(files.read_versioned(path, FORMAT, VERSION), str(path))
    tile = None
    if cube := document.get("tile"):
        m, k, n = (cube.member(axis).integers() for axis in "mkn")
        tile = backend.CubeTile(m, k, n, cube.member("split_k").of(bool))
    type_in, type_out = (document.member(key).of(str) for key in ("type_in", "type_out"))
    rows, depth, columns = (document.member(axis).integer() for axis in "mkn")
    trans_b = document.member("trans_b").of(bool)
    return Matmul(type_in, type_out, rows, depth, columns, tile, trans_b)


def write(folder: Path, matmul: Matmul, seed: int, overwrite: bool) -> None:
    """Nothing is written unless all four files may be. The answer is float64's, rounded once."""
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"cannot write to {folder}: it is not a folder")
    folder.mkdir(parents=True, exist_ok=True)
    for name in (A, B, GOLDEN, MANIFEST):
        files.check_writable(folder / name, overwrite=overwrite)
    values = make_inputs(matmul._replace(tile=None).case(RECORDS["MUL_MAT"]), seed)
    a, b = plain(values["x"])[0, 0], plain(values["w"])[0, 0].T
    with backend.using("CPU"):
        product = backend.matmul(a, b, out_dtype=matmul.type_out)
    described = matmul._asdict() | {"tile": matmul.tile and matmul.tile._asdict(), "seed": seed}
    contents = {
        A: a.tobytes(),
        B: (b.T if matmul.trans_b else b).tobytes(),
        GOLDEN: product.tobytes(),
        MANIFEST: (json.dumps({"format": FORMAT, "version": VERSION, **described}) + "\n").encode(),
    }
    for name, data in contents.items():
        files.write_new(folder / name, data, overwrite=overwrite)
