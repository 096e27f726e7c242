"""PyPTO's JSON case files."""

import copy
import json

import pytest
from hypothesis import given, settings, strategies as st

import backend
from testops.check import Status, check, make_inputs
from testops.errors import UsageError
from testops.files import casefile
from testops.npu import pypto
from testops.running import selection

CASE = {
    "case_name": "Gather test 1",
    "operation": "Gather",
    "input_tensors": [
        {"name": "x", "shape": [7, 30], "dtype": "int8", "data_range": {"min": -2, "max": 3}},
        {"name": "i", "shape": [9, 11], "dtype": "int64", "data_range": {"min": 4, "max": 8}},
    ],
    "output_tensors": [{"name": "y", "shape": [7, 9, 11], "dtype": "int8", "format": "ND"}],
    "view_shape": [4, 5, 8],
    "tile_shape": [3, 2, 8],
    "params": {"axis": -1, "func_id": 0},
}


def changed(path, value):
    """The text of a file whose one case has this value at this path."""
    document = parent = {"test_cases": [copy.deepcopy(CASE)]}
    *steps, last = ("test_cases", 0, *path)
    for step in steps:
        parent = parent[step]
    parent[last] = value
    return json.dumps(document, indent=1)


GOOD = changed(["index"], 0)


def test_every_field_is_honoured():
    (case,) = pypto.read_entries(GOOD, "file")
    assert (case.case_name, case.type, case.type_idx) == ("Gather_test_1", "i8", "i64")
    assert (case.axis, case.view, case.tile) == (-1, (4, 5, 8), (3, 2, 8))
    x, index = make_inputs(case, 0).values()
    assert (x.shape, set(x.flat)) == ((7, 30), {-2, -1, 0, 1, 2})
    assert (index.shape, set(index.flat)) == ((9, 11), {4, 5, 6, 7})


@pytest.mark.parametrize(
    ("spelling", "type"), [("fp32", "f32"), (" FP16", "f16"), ("bf16", "bf16"), ("uint16", "u16")]
)
def test_types(spelling, type):
    (case,) = pypto.read_entries(GOOD.replace("int8", spelling), "file")
    x = make_inputs(case, 0)["x"].astype(float)
    assert case.type == type
    assert -2 <= x.min() < x.max() <= 3
    assert check(case, backend.get("SIM0")).status is Status.OK


@pytest.mark.parametrize("name", ["收集_1", "prüfung", "परीक्षण"])
def test_a_name_in_any_script_stays_as_it_is(testops, tmp_path, name):
    (tmp_path / "cases.json").write_text(changed(["case_name"], name))
    status, out, _ = testops("test", "-j0", "--test-file", tmp_path / "cases.json", "-p", name)
    assert status == 0
    assert casefile.read(out, "report").entries[0].case_name == name


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_runs_from_the_command_line(testops, tmp_path, encoding):
    cases = [CASE, CASE | {"operation": "Add"}, CASE | {"case_name": "other"}]
    path = tmp_path / "Gather.JSON"
    path.write_text(json.dumps({"test_cases": cases}, indent=1), encoding, newline="\r\n")
    status, out, _ = testops("test", "-j0", "--test-file", path, "-p", "test_1")
    assert status == 0
    assert "1/1 tests passed" in out
    assert "only Gather is read, not Add" in out


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GOOD[:-9], "is not valid JSON"),
        ("", "is not valid JSON"),
        ("[" * 100_000, "is not valid JSON"),
        ("[]", "the document is []; it must be an object"),
        ("{}", "has no test_cases"),
        ('{"test_cases": []}', "test_cases is empty"),
        (changed(["params"], {}), "test_cases[0].params has no axis"),
        (changed(["params", "axis"], 2), "(Gather_test_1) is not a valid Gather: axis=2"),
        (changed(["params", "axis"], True), "params.axis is True"),
        (changed(["tile_shape"], [3, 0, 8]), "tile=0"),
        (changed(["view_shape"], [4, 5]), "view has the output's rank, 3"),
        (changed(["input_tensors"], []), "input_tensors has 0 entries; it must have 2"),
        (changed(["input_tensors", 0, "dtype"], "fp7"), "input_tensors[0].dtype is 'fp7'"),
        (changed(["input_tensors", 1, "data_range", "max"], 31), "index range [4, 31)"),
        (changed(["input_tensors", 1, "data_range", "max"], 4), "input_tensors[1].data_range"),
        (changed(["output_tensors", 0, "shape"], [7, 99]), "it must be [7, 9, 11]"),
        (changed(["output_tensors", 0, "dtype"], "fp32"), "output_tensors[0].dtype"),
    ],
    ids=range(17),
)
def test_a_bad_file_is_named_with_its_fault(tmp_path, text, message):
    path = tmp_path / "cases.json"
    path.write_text(text)
    with pytest.raises(UsageError) as caught:
        selection.read_file(path)
    assert str(caught.value).startswith(str(path))
    assert message in str(caught.value)


def paths(value, prefix=()):
    yield prefix
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from paths(value[key], (*prefix, key))


scalars = st.none() | st.booleans() | st.integers() | st.integers(-9, 40) | st.floats() | st.text()
values = scalars | st.lists(scalars, max_size=10) | st.dictionaries(st.text(), scalars, max_size=2)


@settings(max_examples=800)
@given(st.sampled_from(list(paths(CASE))), values)
def test_any_damage_gives_a_one_line_error_or_a_case_that_passes(path, value):
    try:
        (entry,) = pypto.read_entries(changed(path, value), "cases.json")
    except UsageError as error:
        assert str(error).startswith("cases.json: ")
        assert "\n" not in str(error)
    else:
        skipped = isinstance(entry, casefile.Unrunnable)
        assert skipped or check(entry, backend.get("SIM0")).status is Status.OK
