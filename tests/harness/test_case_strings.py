"""Reading case strings, alone and in the files that people have."""

import csv
import pickle
import re
import textwrap
from contextlib import suppress

import pytest
from hypothesis import given, settings, strategies as st

import backend
from testops.case import CaseError, CaseTooLarge, MalformedCase, parse
from testops.cases import RECORDS
from testops.check import Status, check
from testops.data.inputs import generator
from testops.errors import UsageError
from testops.files import casefile
from testops.running import selection

A = "SOFT_MAX(type=f32,ne=[16,2,1,1],mask=0,sinks=0,m_prec=f32,nr23=[1,1],scale=0.100000,max_bias=0.000000)"  # noqa: E501
B = "MUL_MAT(type_a=q4_K,type_b=f32,m=16,n=1,k=256,bs=[1,1],nr=[1,1],per=[0,1,2,3],k_v=0,o=1)"
LOG = f"""ggml_cuda_init: found 1 CUDA devices:
Backend 1/2: CUDA0
  Device description: Intel(R) Xeon(R) — 8 cores
  {A}: \x1b[1;32mOK\x1b[0m
[MUL_MAT] NMSE = 0.1 > 0.0005   {B}: \x1b[1;31mFAIL\x1b[0m
ggml.c:12: GGML_ASSERT(a == b) failed
  1/2 tests passed

Failing tests:
  {B}
"""


def table(row, header):
    return "\n".join([header, *(row.format(*case[:-1].split("(")) for case in (A, B))])


def wrapped(text, width):
    return re.sub(f"(.{{{width}}})(?=.)", "\\1\n", re.sub("\x1b.*?m", "", text))


DUMP = "ggml_debug: x = (f32) GET_ROWS(w{4, 2}, i{1}) = {4, 1}\n  y = MUL_MAT(k (view){4, 2}, q{4})"
MARKDOWN = "| Backend | GGML op | Op parameters | TFLOPS master | Speedup |\n|:--|:--|:--|--:|--:|"
UPSTREAM_CSV = ('"CPU","{}","{}","support","1"', '"backend_name","op_name","op_params","test_mode"')
FILES = {
    "list": f"{A}\n{B}".encode(),
    "log": LOG.encode(),
    "windows": LOG.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": LOG.encode("utf-16"),
    "legacy encoding": LOG.encode("cp1252"),
    "escapes lost in pasting": LOG.replace("\x1b", "").encode(),
    "ci timestamps": re.sub("(?m)^", "2026-01-02T03:04:05.678Z ", LOG).encode(),
    "retyped": f"\n {A.lower().replace(',', ', ')} \n\n\t{B.upper()}\n".encode(),
    "spaces for commas": LOG.replace(",", " ").encode(),
    "wrapped by a terminal": wrapped(LOG, 37).encode(),
    "wrapped in the op's name": LOG.replace("MUL_MAT(", "MUL_\nMAT(").encode(),
    "wrapped by an editor": textwrap.fill(f"{A} {B}".replace(",", " "), 45).encode(),
    "quoted in a reply": re.sub("(?m)^", "> ", wrapped(f"{A}\n{B}", 60)).encode(),
    "tensor dump": f"{A}\n{DUMP}\n{B}".encode(),
    "markdown": table("| CUDA0 | {} | {} | 1.5 | 1.02 |", MARKDOWN).encode(),
    "markdown without header": table("|CUDA0|{}|{}|1.5|", "").encode(),
    "markdown with escapes": table("| `{}` | {} |", "").replace("_", "\\_").encode(),
    "markdown as a browser copies it": table("CUDA0\t{}\t{}\t1.5", "").encode(),
    "csv": table(*UPSTREAM_CSV).encode(),
    "tabs": table('"{}"\t"{}"', "op_name\top_params").encode(),
    "csv without header": table(UPSTREAM_CSV[0], "").encode(),
    "csv from a spreadsheet": table("{1};{0}", "Op_Params;Op_Name").encode("utf-8-sig"),
}


@pytest.mark.parametrize("kind", FILES)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, kind):
    (tmp_path / "cases").write_bytes(FILES[kind])
    reading = selection.read_file(tmp_path / "cases")
    assert [entry.spelling for entry in reading.entries] == [A, B]
    assert not reading.malformed


def test_what_is_unknown_is_counted_and_named(testops, tmp_path):
    strangers = ["WARP_9D(ne=[1,2])", "WARP_9D(ne=[3,4])", B.replace("q4_K", "q9_9")]
    (tmp_path / "log").write_text("\n".join([LOG, "", "Backend 2/2", *strangers]))
    out = testops("--test-file", "log").stdout
    assert "2/2 tests passed\n  3 skipped\n    2 x unknown op WARP_9D\n    1 x unknown type" in out
    assert "1/1 tests passed" in testops("--test-file", "log", "-o", "MUL_MAT").stdout


def test_a_csv_row_with_a_garbled_op_is_not_dropped():
    text = table(*UPSTREAM_CSV).replace("SOFT_MAX", "soft max?")
    garbled, _ = casefile.read(text, "csv").entries
    assert garbled.reason == "unknown op soft max?"


@pytest.mark.parametrize("output", ["console", "csv", "json", "junit"])
def test_our_own_reports_are_test_files(testops, unruly, output):
    cases = [parse(f"SCALE(ne=[{n},1,1,1])") for n in (8, 40)]
    flags = ("-b", unruly("LastColumn"), "-o", ",".join(map(str, cases)), "--output", output)
    assert casefile.read(testops(*flags, status=1).stdout, "report").entries == cases


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{A}\n\n{B[:40]}", "log, line 3: the case is cut off"),
        (f"{B[:40]}\n{A}", "log, line 1: the case is cut off"),
        (f"{B[:40]}\n3 tests passed (of 4)\n{A}", "log, line 1: the case is cut off"),
        (f"{B[:11]}\n{A}", "log, line 1: the case is cut off"),
        (f"{B[:40]} {A}", "log, line 1: the case is cut off"),
        (f"{B[40:]}: OK\n{A}", "log, line 1: the case is cut off"),
        (f"{A}\r\n{B.replace('m=16', 'm=x')}: OK", "log, line 2: m=x: must be an integer"),
        (f"{A}\n{B.replace('k=256', 'k=255')}", "log, line 2: a q4_K row holds a multiple"),
        (table(*UPSTREAM_CSV)[:-30], "log, line 3"),
        (table("{};{};yes", "op_name;op_params;supported")[:-8], "log, line 3"),
        (table("| {} | {} |", "")[:-26], "log, line 3"),
        (f"{A}\nCPU,ADD,type=f16,ne=[1,1,8,1],support", "log, line 2"),
    ],
)
def test_a_malformed_case_names_its_line_and_costs_no_other(text, message):
    reading = casefile.read(text, "log")
    assert list(map(str, reading.entries)) == [A]
    [line] = reading.malformed
    assert str(line).startswith(message)


def test_a_log_runs_as_far_as_it_can_be_read(testops, tmp_path):
    (tmp_path / "log").write_text(f"{DUMP}\n{B[:40]}\n{A}\n")
    run = testops("--test-file", "log", status=2)
    assert f"{A}: OK" in run.stdout
    assert run.stdout.endswith("1 malformed case did not run\n")
    assert run.stderr.splitlines() == [
        "testops: passed over 2 lines with an op but no case: log, line 1; log, line 2",
        "testops: log, line 3: the case is cut off",
        "testops: 1 malformed case did not run",
    ]
    testops("--test-file", "log", "-o", "SOFT_MAX")
    with pytest.raises(UsageError, match="holds no case strings"):
        casefile.read(DUMP, "log")


def test_what_upstream_ran_and_we_cannot_model_is_skipped():
    odd = B.replace("k=256", "k=255")
    [entry] = casefile.read(f"{odd}: OK", "log").entries
    assert (entry.spelling, entry.reason[:12]) == (odd, "not modelled")
    for value in ("", "a|b", "-inf", "[[1,2],[3]]"):
        [entry] = casefile.read(f"{A[:-1]},novel={value},inplace=0)", "log").entries
        assert entry.reason == "the meaning of SOFT_MAX's novel is not known"


def test_a_case_from_a_log_keeps_its_spelling(testops, tmp_path):
    newer, older = A[:-1] + ",inplace=0)", A.replace("sinks=0,", "")
    (tmp_path / "log").write_text(f"{newer}\n{older}")
    for flags, expected in [((), [newer, older]), (("-p", "inplace=0"), [newer])]:
        out = testops("--test-file", "log", "--output", "csv", *flags).stdout
        rows = csv.DictReader(out.splitlines())
        assert [f"{row['op_name']}({row['op_params']})" for row in rows] == expected
    assert pickle.loads(pickle.dumps(parse(newer))).spelling == newer
    assert parse(newer) == parse(older) == parse(A)


def test_later_parameters_print_only_when_set():
    assert str(parse(A[:-1] + ",inplace=0)")) == A
    assert str(parse(A[:-1] + ",inplace=1)")) == A[:-1] + ",inplace=1)"


def test_limits():
    with pytest.raises(MalformedCase, match="at most 4096 characters"):
        parse(A + " " * 4096)
    with pytest.raises(CaseTooLarge, match="at most 536,870,912 elements"):
        parse("SOFT_MAX(ne=[65536,65536,1,1])")
    with pytest.raises(CaseTooLarge, match="operations"):
        parse("MUL_MAT(m=20000,n=20000,k=20000)")


@pytest.mark.parametrize("op", RECORDS)
def test_random_cases_read_back_and_pass_on_the_references(op):
    for number in range(5):
        case = RECORDS[op].random(generator(number, op))
        assert parse(str(case)).params == case.params
        assert check(case, backend.get("CPU")).status is Status.OK, case


VALUES = st.sampled_from(
    ["0", "1", "2", "3", "32", "-1", "1e30", "nan", "2147483647", "f16", "q4_0", "i8", "bool", "x"]
) | st.lists(st.sampled_from("0123"), max_size=4).map(lambda items: f"[{','.join(items)}]")


@settings(max_examples=400)
@given(st.sampled_from(list(RECORDS)), st.data())
def test_any_settings_give_a_case_or_a_case_error(op, data):
    names = st.sampled_from(list(RECORDS[op].signature))
    chosen = data.draw(st.dictionaries(names, VALUES, max_size=3))
    with suppress(CaseError):
        case = parse(f"{op}({','.join(map('='.join, chosen.items()))})")
        assert parse(str(case)) == case


@given(st.sampled_from([LOG, table(*UPSTREAM_CSV)]), st.integers(0, 400), st.text(max_size=5))
def test_any_damage_to_a_file_gives_cases_or_a_usage_error(text, position, noise):
    with suppress(UsageError):
        reading = casefile.read(text[:position] + noise + text[position + 1 :], "log")
        assert reading.entries or reading.malformed
