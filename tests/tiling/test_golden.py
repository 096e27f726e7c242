"""Golden folders."""

import itertools
import json
import os

import numpy as np
import pytest

SHAPE = ["--shape", "40,33,50", "--out-type", "fp32"]


@pytest.fixture
def folder(testops, tmp_path):
    assert testops("golden", "write", tmp_path / "case", *SHAPE)[0] == 0
    return tmp_path / "case"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("trans_b", [False, True])
@pytest.mark.parametrize(
    ("type", "stored", "result"), [("f16", "<f2", "<f2"), ("int8", "i1", "<i4")]
)
def test_the_files_are_raw_row_major_factors(testops, tmp_path, type, stored, result, trans_b):
    flags = ["--shape", "3,5,7", "--type", type, *["--trans-b"] * trans_b]
    assert testops("golden", "write", tmp_path, *flags)[0] == 0
    a, b = (np.fromfile(tmp_path / name, stored).astype(float) for name in ("a.bin", "b.bin"))
    product = a.reshape(3, 5) @ (b.reshape(7, 5).T if trans_b else b.reshape(5, 7))
    assert product.any()
    assert (tmp_path / "c_golden.bin").read_bytes() == product.astype(result).tobytes()


@pytest.mark.parametrize("number", [1, 11, 14, 21, 30])
def test_write_run_and_check(testops, tmp_path, number):
    saved = tmp_path / "c.bin"
    assert testops("golden", "write", tmp_path, "--pypto", number)[0] == 0
    status, out, _ = testops("golden", "run", tmp_path, "--profile", "ascend910b", "--save", saved)
    assert (status, out[:8]) == (0, "SIM0: OK")
    assert testops("golden", "check", tmp_path, saved)[0] == 0


def test_a_folder_from_elsewhere_is_described_by_flags(testops, folder):
    (folder / "matmul.json").unlink()
    assert "has no matmul.json; give --shape" in testops("golden", "run", folder)[2]
    tile = ["--tile-m", "16,32", "--tile-k", "8 16 32", "--tile-n", "16,16", "--split-k"]
    assert testops("golden", "run", folder, *SHAPE, *tile)[0] == 0
    assert testops("golden", "run", folder, *SHAPE, "--trans-b")[0] == 1


@pytest.mark.parametrize(
    ("golden", "found", "count", "status"),
    [
        (1, 2, 2, 1),  # PyPTO's rule alone would allow these two
        (1, 2, 3, 1),
        (0.01, 0.0109, 2000, 0),  # within the absolute error alone
        (100, 100.09, 2000, 0),  # within the relative error alone
        (100, 100.11, 3, 1),
        (0.01, 0.0111, 3, 1),
        (1, np.nan, 1, 1),
        (np.nan, np.nan, 2000, 0),
        (np.nan, 1, 3, 1),
        (np.inf, np.inf, 2000, 0),
        (np.inf, 1, 3, 1),
    ],
)
def test_the_rule_for_2000_elements(testops, folder, golden, found, count, status):
    values = np.full(2000, golden, np.float32)
    values.tofile(folder / "c_golden.bin")
    values[:count] = found
    values.tofile(folder / "board.bin")
    result = testops("golden", "check", folder, folder / "board.bin")
    assert result[0] == status
    assert ("FAIL" in result[1] and "worst: c[0, 0]" in result[1]) == bool(status)


@pytest.mark.parametrize("change", [-1, 4])
@pytest.mark.parametrize("name", ["a.bin", "b.bin", "c_golden.bin", "board.bin"])
def test_a_file_of_the_wrong_length_is_named(testops, folder, name, change):
    board = folder / "board.bin"
    board.write_bytes((folder / "c_golden.bin").read_bytes())
    data = (folder / name).read_bytes()
    (folder / name).write_bytes((data + bytes(4))[: len(data) + change])
    before = contents(folder)
    run = ["run", folder, "--save", board, "--overwrite"]
    status, _, err = testops("golden", *(["check", folder, board] if name == board.name else run))
    assert status == 2
    assert f"{name} has {len(data) + change} bytes" in err
    assert f"takes {len(data)}" in err
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("where", "value", "pypto", "ours"),
    [
        (np.s_[32:64, 64:128], 0, "FAIL [204", "FAIL"),
        (np.s_[7, :4], 1e30, "OK [4 of", "FAIL [4 of"),
        (np.s_[:0], 0, "OK [0 of", "OK [0 of"),
    ],
)
def test_both_verdicts(testops, tmp_path, where, value, pypto, ours):
    testops("golden", "write", tmp_path, "--shape", "1024,16,2048", "--out-type", "f32")
    output = np.fromfile(tmp_path / "c_golden.bin", np.float32).reshape(1024, 2048)
    output[where] = value
    output.tofile(tmp_path / "board.bin")
    status, out, _ = testops("golden", "check", tmp_path, tmp_path / "board.bin")
    assert status == ours.startswith("FAIL")
    assert f"c by PyPTO's rule: {pypto}" in out
    assert f"c element by element: {ours}" in out


def test_an_output_is_checked_without_the_inputs(testops, folder):
    for name in ("a.bin", "b.bin"):
        (folder / name).unlink()
    status, out, _ = testops("golden", "check", folder, folder / "c_golden.bin")
    assert status == 0
    assert "the inputs are not in the folder" in out


@pytest.mark.parametrize("failure", [OSError(28, "No space left"), KeyboardInterrupt()])
@pytest.mark.parametrize(("call", "nth"), [("fsync", 2), ("replace", 2), ("replace", 6)])
def test_a_write_that_fails_leaves_the_old_files(testops, folder, monkeypatch, call, nth, failure):
    before, calls, real = contents(folder), itertools.count(1), getattr(os, call)

    def failing(*arguments):
        if next(calls) == nth:
            raise failure
        return real(*arguments)

    monkeypatch.setattr(os, call, failing)
    assert testops("golden", "write", folder, *SHAPE, "--seed", 1, "--overwrite")[0] in (2, 130)
    assert contents(folder) == before


@pytest.mark.parametrize(
    "case",
    [
        "SOFT_MAX(ne=[33,5,1,1],mask=1,inplace=1)",
        "MUL_MAT(type_a=q4_0,m=5,n=3,k=64,per=[0,2,1,3])",
        "SCATTER_MAX(n=40,tail=[3],slots=5)",
        "CPY(type_dst=q8_0,ne=[64,2,1,1])",
        "ARGMAX(ne=[9],flat=1)",
    ],
)
def test_a_folder_for_any_case(testops, tmp_path, case):
    assert testops("golden", "write", tmp_path, "--case", case)[0] == 0
    outputs = json.loads((tmp_path / "case.json").read_text())["outputs"]
    saved = [tmp_path / f"board-{name}" for name in outputs]
    assert testops("golden", "run", tmp_path, *(f"--save={path}" for path in saved))[0] == 0
    assert testops("golden", "check", tmp_path, *saved)[0] == 0
    assert "one file for each output" in testops("golden", "check", tmp_path, *saved, "more")[2]
    saved[-1].write_bytes(bytes(byte ^ 0x41 for byte in saved[-1].read_bytes()))
    assert testops("golden", "check", tmp_path, *saved)[0] == 1


def test_a_cases_files_are_what_its_manifest_says(testops, tmp_path):
    testops("golden", "write", tmp_path, "--case", "SCALE(ne=[5,3,1,1],scale=2,bias=1)")
    manifest = json.loads((tmp_path / "case.json").read_text())
    (x,), (y,) = (manifest[group].values() for group in ("inputs", "outputs"))
    assert (x["type"], x["shape"]) == ("f32", [1, 1, 3, 5])
    given, right = (np.fromfile(tmp_path / each["file"], "<f4") for each in (x, y))
    assert given.any()
    assert right.tolist() == (given.astype(float) * 2 + 1).astype("f4").tolist()
    assert "has a case.json" in testops("golden", "write", tmp_path, *SHAPE, "--overwrite")[2]


def test_nothing_is_overwritten_unless_asked(testops, folder):
    (folder / "a.bin").unlink()
    before = contents(folder)
    again = ["golden", "write", folder, *SHAPE, "--seed", 1]
    assert "b.bin exists; pass --overwrite" in testops(*again)[2]
    assert "b.bin exists" in testops("golden", "run", folder, "--save", folder / "b.bin")[2]
    assert contents(folder) == before
    assert testops(*again, "--overwrite")[0] == 0
    assert contents(folder)["b.bin"] != before["b.bin"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "give --shape"),
        ("--shape 4,4", "three positive sizes"),
        ("--shape 4,x,4", "--shape"),
        ("--shape 99999,99999,9", "too large"),
        ("--shape 4,4,4 --type f32 --out-type f16", "no matmul of f32 to f16"),
        ("--shape 4,4,4 --tile-m 2,2", "needs --tile-m, --tile-k and --tile-n"),
        ("--pypto 1 --tile-k 32,48", "tile.k is (32, 48)"),
        ("--pypto 21 --split-k", "tile.split_k"),
        ("--pypto 39", "--pypto"),
    ],
)
def test_a_bad_matmul_writes_nothing(testops, tmp_path, flags, message):
    status, _, err = testops("golden", "write", tmp_path / "new", *flags.split())
    assert (status, contents(tmp_path)) == (2, {})
    assert message in err


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "matmul.json has version 2"),
        ('"k": 33', '"k": "x"', "matmul.json: k is 'x'; it must be an integer"),
        ("}", "", "matmul.json is not valid JSON"),
    ],
)
def test_a_damaged_description_is_named(testops, folder, old, new, message):
    path = folder / "matmul.json"
    path.write_text(path.read_text().replace(old, new))
    status, _, err = testops("golden", "run", folder)
    assert status == 2
    assert message in err
