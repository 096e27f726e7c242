"""Repeating, shrinking, saving and replaying a failure."""

import json
import re
import shlex
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, strategies as st
from PIL import Image

import backend
from testops.case import parse
from testops.check import Evidence, Status, check, make_inputs
from testops.data.inputs import storage
from testops.errors import UsageError
from testops.files import bundle

VERSION_1 = Path(__file__).parent / "data" / "bundle-v1"
WIDE = "SCALE(ne=[100,7,3,2],scale=0.3,pattern=large)"


def printed(label, out):
    """The arguments of each command that is printed after this label."""
    return [shlex.split(line) for line in re.findall(rf"{label}: python -m testops (.*)", out)]


def worst(out):
    return re.search("worst: .*", out)[0]


def test_each_printed_command_repeats_the_failure(testops, unruly, tmp_path):
    flags = ("--seed", 7, "--shrink", "--save-failures", "my bundles")
    out = testops("-b", unruly("LastColumn"), "-o", WIDE, *flags, status=1).stdout
    (repeat,), (shrunk,), (replay, _) = (printed(x, out) for x in ("repeat", "shrunk", "replay"))
    assert worst(testops(*repeat, status=1).stdout) == worst(out)
    assert worst(testops(*replay, status=1).stdout) == worst(out)
    assert parse(shrunk[-1]) == parse("SCALE(ne=[33,1,1,1])")
    assert "2/2 tests passed" in testops("replay", "my bundles", "-b", "SIM0").stdout
    # A bundle never chooses a file to run.
    assert "name the backend with -b" in testops("replay", "my bundles", status=2).stderr

    folder = tmp_path / replay[-1]
    actual = np.fromfile(folder / "actual-out.bin", "<f4").reshape(2, 3, 7, 100)
    expected = np.fromfile(folder / "expected-out.bin", "<f8").reshape(actual.shape)
    np.testing.assert_allclose((actual - expected)[..., -1], 0.5, atol=1e-4)
    with Image.open(folder / "error-out.png") as picture:
        red = np.all(np.array(picture) == (200, 30, 30), axis=-1)
    assert red.sum(axis=0).argmax() > 0.9 * red.shape[1]


def test_a_crash_is_shrunk_and_saved_and_nothing_is_overwritten(testops, unruly, tmp_path):
    flags = ("-b", unruly("Aborts"), "-o", "SCALE(ne=[34,2,1,1])", "--save-failures", "saved")
    testops(*flags, status=1)
    out = testops(*flags, "--shrink", status=1).stdout
    assert "ne=[33,1,1,1]" in printed("shrunk", out)[0][-1]
    assert len(list((tmp_path / "saved").iterdir())) == 3
    out = testops("replay", "saved", "-b", unruly("Aborts"), status=1).stdout
    assert out.count("FAIL [crashed with SIGABRT") == 3


@pytest.mark.parametrize(
    "text",
    [
        "MUL_MAT(type_a=q4_K,type_b=bf16,m=3,n=2,k=256,k_v=512)",
        "MUL_MAT(m=3,n=2,k=8,src_overlap=1)",
        "FLASH_ATTN_EXT(hsk=32,hsv=32,nh=1,kv=3,nb=2,v_is_view_of_k=1,pattern=nan_key)",
        "SET_ROWS(type_dst=q8_0,r=2)",
        "SOFT_MAX(ne=[0,3,1,1])",
    ],
)
def test_inputs_come_back_bit_for_bit(text, tmp_path):
    case, staging = parse(text), tmp_path / "staging"
    staging.mkdir()
    inputs = make_inputs(case, 0)
    saved = bundle.read(bundle.save(staging, case, 0, "CPU", Evidence(inputs=inputs)))
    assert saved.case == case
    assert {name: storage(x).tobytes() for name, x in saved.inputs().items()} == {
        name: storage(x).tobytes() for name, x in inputs.items()
    }
    assert check(case, backend.get("CPU"), inputs=saved.inputs()).status is Status.OK


def test_a_version_1_bundle_still_replays(testops):
    assert bundle.read(VERSION_1).inputs()["x"].ravel().tolist() == list(range(33))
    assert "1/1 tests passed" in testops("replay", VERSION_1).stdout


def damaged(folder, **changes):
    copy = Path(shutil.copytree(VERSION_1, Path(folder, "copy")))
    manifest = json.loads((copy / "bundle.json").read_text())
    (copy / "bundle.json").write_text(json.dumps(manifest | changes))
    return copy


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 2}, "has version 2; this release reads version 1"),
        ({"seed": "7"}, "'seed' is missing or of the wrong type"),
        ({"input": {"../x": {}}}, "is not an input of its case"),
        ({"input": {}}, "the input x is missing"),
        ({"case": "SCALE(ne=[34,1,1,1])"}, "has 132 bytes; its case needs 136"),
        ({"case": "SCALE(ne=[99999,99999,9,9])"}, "too large"),
        ({"message": "x" * 2**20}, "larger than the limit of 1 MiB"),
    ],
)
def test_a_damaged_bundle_is_refused(tmp_path, changes, message):
    with pytest.raises(UsageError, match=message):
        bundle.read(damaged(tmp_path, **changes))


JSON = st.recursive(
    st.none() | st.integers() | st.floats() | st.text() | st.just("x"),
    lambda inner: st.lists(inner) | st.dictionaries(st.text() | st.just("x"), inner),
    max_leaves=4,
)
KEYS = st.sampled_from(["format", "version", "case", "seed", "backend", "input", "actual"])


@given(st.dictionaries(KEYS, JSON, max_size=2), st.none() | st.integers(0, 400), st.binary())
def test_any_manifest_is_read_or_refused(changes, position, noise):
    with tempfile.TemporaryDirectory() as folder:
        manifest = damaged(folder, **changes) / "bundle.json"
        if position is not None:
            data = manifest.read_bytes()
            manifest.write_bytes(data[:position] + noise + data[position + 1 :])
        with suppress(UsageError):
            assert bundle.read(manifest.parent).inputs()["x"].nbytes == 132
