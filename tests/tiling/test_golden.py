"""Golden folders."""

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
        (1, 2, 2, 0),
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
