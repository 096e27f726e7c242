"""PyPTO's JSON case files."""

import copy
import json

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st

import backend
from testops.case import parse
from testops.check import Status, check, examine, make_inputs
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
    (case,) = pypto.read(GOOD, "file").entries
    assert (case.case_name, case.type, case.type_idx) == ("Gather_test_1", "i8", "i64")
    assert (case.axis, case.view, case.tile) == (-1, (4, 5, 8), (3, 2, 8))
    x, index = make_inputs(case, 0).values()
    assert (x.shape, set(x.flat)) == ((7, 30), {-2, -1, 0, 1, 2})
    assert (index.shape, set(index.flat)) == ((9, 11), {4, 5, 6, 7})


@pytest.mark.parametrize(
    ("spelling", "type"), [("fp32", "f32"), (" FP16", "f16"), ("bf16", "bf16"), ("uint16", "u16")]
)
def test_types(spelling, type):
    (case,) = pypto.read(GOOD.replace("int8", spelling), "file").entries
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
    cases = [CASE, CASE | {"operation": "Gcd"}, CASE | {"case_name": "other"}]
    path = tmp_path / "Gather.JSON"
    path.write_text(json.dumps({"test_cases": cases}, indent=1), encoding, newline="\r\n")
    status, out, _ = testops("test", "-j0", "--test-file", path, "-p", "test_1")
    assert status == 0
    assert "1/1 tests passed" in out
    assert "there is no op for PyPTO's Gcd" in out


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
def test_a_bad_file_is_named_with_its_fault(testops, tmp_path, text, message):
    path = tmp_path / "cases.json"
    path.write_text(text)
    status, _, err = testops("--test-file", path)
    assert status == 2
    assert err.startswith(f"testops: {path}")
    assert message in err


def entry(operation, shapes, out, params=None, type="fp32", type_out=None, **more):
    ends = {"min": 2, "max": 5}
    return {
        "case_name": operation,
        "operation": operation,
        "input_tensors": [{"shape": s, "dtype": type, "data_range": ends} for s in shapes],
        "output_tensors": [{"shape": out, "dtype": type_out or type}],
        "params": params or {},
        **more,
    }


X = [3, 4]
TILE = [[16, 16]] * 3
MEANINGS = [
    (entry("Sub", [[2, 1, 1, 3, 1], [1, 1, 2, 1, 4]], [2, 1, 2, 3, 4]), np.subtract),
    (entry("Log", [X], X, {"base": "e"}), np.log),
    (entry("Neg", [X], X), np.negative),
    (entry("Divs", [X], X, {"scalar": 1.5, "scalar_type": "fp32"}), lambda x: x / 1.5),
    (entry("Full", [X], X, {"scalar": 7}), lambda x: x * 0 + 7),
    (
        entry("Clip", [X], X, {"min_value": 3, "min_dtype": "fp32", "max_dtype": ""}),
        lambda x: x.clip(3),
    ),
    (entry("Sum", [X], [1, 4], {"dims": [0], "keepDim": True}), lambda x: x.sum(0)[None]),
    (entry("CumSum", [X], X, {"axis": -2}), lambda x: x.cumsum(0)),
    (entry("ArgMax", [X], [4], {"dims": [0]}, type_out="int32"), lambda x: x.argmax(0)),
    (
        entry("ArgSort", [X], X, {"dims": [0], "descending": [True]}, type_out="int32"),
        lambda x: (-x).argsort(0),
    ),
    (
        entry("TopK", [X], [3, 2], {"dims": [1], "count": [2]}, type_out="int32"),
        lambda x: (-x).argsort()[:, :2],
    ),
    (entry("TriU", [X], X, {"diagonal": -1}), lambda x: np.triu(x, -1)),
    (entry("Concat", [X, X, [1, 4]], [7, 4], {"axis": 0}, "int8"), lambda *x: np.concat(x)),
    (entry("Transpose", [[2, *X]], [4, 3, 2], {"first_dim": 0, "second_dim": 2}), lambda x: x.T),
    (entry("Permute", [[2, *X]], [*X, 2], {"perm": [1, 2, 0]}), lambda x: x.transpose(1, 2, 0)),
    (entry("Expand", [[3, 1]], X), lambda x: x.repeat(4, 1)),
    (entry("Pad", [[3]], [4], {"pad_value_type": "min"}), lambda x: np.append(x, [-np.inf])),
    (entry("Cast", [X], X, {"mode": 0}, type_out="fp16"), np.float16),
    (entry("Matmul", [X, X], [4, 4], {"transA": True}, tile_shape=TILE), lambda a, b: a.T @ b),
]


def read(*entries):
    return pypto.read(json.dumps({"test_cases": entries}), "file")


@pytest.mark.parametrize(("entry", "meaning"), MEANINGS, ids=[e["operation"] for e, _ in MEANINGS])
def test_an_operation_means_what_it_does_in_pypto(entry, meaning):
    (case,) = read(entry).entries
    assert parse(str(case)) == case
    evidence = examine(case, backend.get("SIM0"))
    assert evidence.result.status is Status.OK
    assert all(2 <= x.min() <= x.max() <= 5 for x in evidence.inputs.values())
    np.testing.assert_allclose(evidence.actual["out"], meaning(*evidence.inputs.values()), 1e-5)


def test_what_is_not_modelled_is_skipped_and_a_bad_entry_costs_no_other():
    reading = read(
        entry("Log", [X], X, {"base": "10"}),
        entry("Matmul", [X, [4, 4]], X, {"bias_info": "{bias_shape:[1, 4]}"}),
        entry("Add", [X, X], [3, 5]),
        entry("Add", [X, X], X, type="int8"),
    )
    reasons = ["base=10 is not", "bias_info is not", "of these types is not"]
    assert all(part in each.reason for part, each in zip(reasons, reading.entries, strict=True))
    assert [line.place for line in reading.malformed] == ["file, case 3"]


def test_a_csv_file_reads_as_its_json_does(testops, tmp_path):
    path = tmp_path / "Sum_st_test_cases.csv"
    path.write_text(
        "case_name,input_shape,input_dtype,input_datarange,output_shape,output_dtype,dims,keepDim\n"
        'Sum,"[3, 4]",fp32,"[2, 5]","[1, 4]",fp32,[0],TRUE\n,,,\n'
    )
    same = entry("Sum", [X], [1, 4], {"dims": [0], "keepDim": True})
    assert selection.read_file(path) == read(same)
    assert "1/1 tests passed" in testops("-j0", "--test-file", path, "-o", "SUM")[1]


def paths(value, prefix=()):
    yield prefix
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from paths(value[key], (*prefix, key))


scalars = st.none() | st.booleans() | st.integers() | st.integers(-9, 40) | st.floats() | st.text()
values = scalars | st.lists(scalars, max_size=10) | st.dictionaries(st.text(), scalars, max_size=2)


@settings(max_examples=300)
@given(st.sampled_from(list(paths(CASE))), values)
def test_any_damage_gives_a_one_line_error_or_a_case_that_passes(path, value):
    reading = pypto.read(changed(path, value), "cases.json")
    (entry,) = reading.entries + reading.malformed
    if reading.malformed:
        assert "\n" not in str(entry)
    else:
        skipped = isinstance(entry, casefile.Unrunnable)
        assert skipped or check(entry, backend.get("SIM0")).status is Status.OK
