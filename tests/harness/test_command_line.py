"""Modes, selection, output formats and exit codes."""

import csv
import io
import json
import os
import pty
import re
import sqlite3
from contextlib import suppress
from xml.etree import ElementTree

import pytest

from testops.case import parse
from testops.cases import RECORDS

GOOD, BAD, REFUSED = (
    str(parse(text))
    for text in ("SCALE(ne=[8,2,1,1])", "SCALE(ne=[40,2,1,1])", "SCALE(type=f16,ne=[8,2,1,1])")
)
UNKNOWN = "SCALE(type=f32,warp=3)"
MIXED = ",".join([GOOD, BAD, REFUSED, UNKNOWN])


def results(done):
    return json.loads(done.stdout)["results"]


def test_the_main_job_starts_with_the_98_cases_of_upstreams_log(testops):
    expected = []
    for mask, max_bias in ((0, 0), (1, 0), (1, 8)):
        for scale in (1, 0.1):
            for n, rows in ((16, 16), (16, 1024), (1024, 16), (1024, 1024)):
                for m_prec in ("f32", "f16")[: 1 + mask]:
                    shapes = [(f"{n},{rows},1,1", "1,1"), (f"{n - 1},{rows - 1},1,1", "1,1")]
                    if mask and n == rows == 16:
                        shapes += [("16,16,1,3", "3,1"), ("15,15,1,1", "2,3")]
                    expected += [(ne, mask, m_prec, nr, scale, max_bias) for ne, nr in shapes]
    expected += [(f"{n},2,32,1", 1, "f16", "1,1", 0.1, 0) for n in (16, 32)]
    line = (
        "  SOFT_MAX(type=f32,ne=[{}],mask={},sinks=0,m_prec={},nr23=[{}],scale={:f},max_bias={:f})"
        ": OK"
    )
    out = testops("test", "-b", "SIM0", "-o", "SOFT_MAX").stdout
    lines = [each for each in out.splitlines() if "SOFT_MAX(" in each]
    assert len(expected) == 98
    assert lines[:98] == [line.format(*values) for values in expected]
    assert f"  {len(lines)}/{len(lines)} tests passed" in out
    assert out.endswith("Backend SIM0: OK\n1/1 backends passed\nOK\n")
    assert "\x1b" not in out


def test_console_explains_a_failure_and_counts_only_what_ran(testops, unruly):
    done = testops("-b", unruly("LastColumn"), "-o", MIXED, status=1)
    assert f"  {GOOD}: OK\n" in done.stdout
    assert re.search(rf"{re.escape(BAD)}: FAIL \[NMSE = .*; 2 of 80 elements wrong\]", done.stdout)
    assert re.search(r"worst: out\[0, 0, \d, 39\] = \S+, expected \S+ within", done.stdout)
    assert "where: the last column (39)" in done.stdout
    assert f"  {REFUSED}: not supported [LastColumn] f32 SCALE only\n" in done.stdout
    kept = "\n".join(line for line in done.stdout.splitlines() if "not supported" not in line)
    assert "1/2 tests passed\n  2 skipped (1 unsupported)\n    1 x the meaning of" in kept
    assert done.stderr == "testops: 1 of 2 cases failed on LastColumn\n"


def test_csv(testops, unruly):
    done = testops("-b", unruly("LastColumn"), "-o", MIXED, "--output", "csv", status=1)
    rows = list(csv.DictReader(io.StringIO(done.stdout)))
    assert [f"{r['op_name']}({r['op_params']})" for r in rows] == [GOOD, BAD, REFUSED, UNKNOWN]
    assert [r["supported"] for r in rows] == ["1", "1", "0", "0"]
    assert [r["error_message"] for r in rows[:3]] == ["", "test failed", "not supported"]


def test_sql_loads_into_sqlite(testops, unruly):
    done = testops("-b", unruly("LastColumn"), "-o", MIXED, "--output", "sql", status=1)
    database = sqlite3.connect(":memory:")
    database.executescript(done.stdout)
    rows = database.execute("SELECT supported, passed FROM test_backend_ops").fetchall()
    database.close()
    assert rows == [(1, 1), (1, 0), (0, 0), (0, 0)]


def test_json_hides_unsupported_cases_but_counts_them(testops, unruly):
    flags = ("--output", "json", "--hide-unsupported")
    done = testops("-b", unruly("Chatters"), "-o", MIXED, *flags)
    assert [(r["case"], r["status"]) for r in results(done)] == [
        (GOOD, "OK"),
        (BAD, "OK"),
        (UNKNOWN, "skipped"),
    ]
    assert json.loads(done.stdout)["backends"][0]["summary"]["not supported"] == 1
    assert "launching a kernel" in done.stderr


def test_junit_survives_any_message(testops, unruly):
    done = testops("-b", unruly("Raises"), "-o", MIXED, "--output", "junit", status=1)
    (suite,) = ElementTree.fromstring(done.stdout)
    assert [suite.get(key) for key in ("tests", "failures", "skipped")] == ["4", "1", "2"]
    assert suite[1].get("name") == BAD
    assert "RuntimeError: device 'lost' <" in suite[1].find("failure").get("message")


def test_colour_on_a_terminal(testops, monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    ours, theirs = pty.openpty()
    testops("-o", GOOD, stdout=theirs)
    os.close(theirs)
    shown = b""
    with suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        while piece := terminal.read(4096):
            shown += piece
    assert f"{GOOD}: \x1b[1;32mOK\x1b[0m" in shown.decode()


def test_shards_cover_a_selection_once_and_a_line_repeats_by_itself(testops):
    def errors(*flags):
        return {r["case"]: r["nmse"] for r in results(testops(*flags, "--output", "json"))}

    chosen = ("-o", "rms_norm, ^SILU$", "-p", r"type=f32,ne(_a)?=\[6\d,")
    whole = errors(*chosen, "--seed", 5)
    assert {case.partition("(")[0] for case in whole} == {"RMS_NORM", "SILU"}
    first, second = (errors(*chosen, "--seed", 5, "--shard", f"{i}/2", "-j", i) for i in (1, 2))
    assert len(first) + len(second) == len(whole)
    assert first | second == whole
    assert errors(*chosen, "--seed", 6, "-j", 0) != whole


def test_fuzz_follows_its_seed(testops):
    def drawn(*flags):
        return [r["case"] for r in results(testops("fuzz", "--output", "json", *flags))]

    cases = drawn("--count", 150, "--seed", 3)
    assert len({case.partition("(")[0] for case in cases}) > 20
    assert drawn("--count", 10, "--seed", 3, "--shard", "2/2") == cases[1:10:2]
    assert {case[:4] for case in drawn("--seconds", 0.1, "-o", "ADD")} == {"ADD("}


def test_support_of_one_backend_and_a_matrix_of_several(testops, unruly):
    out = testops("support", "-b", unruly("Crashes"), "-o", f"{BAD},{REFUSED}").stdout
    assert f"{BAD}: SUPPORTED" in out
    assert f"{REFUSED}: NOT SUPPORTED" in out
    out = testops("support", "-b", f"SIM0,{unruly('Honest')}", "-o", "SCALE").stdout
    header, _, *rows = (line.replace("|", " ").split() for line in out.splitlines())
    assert header == ["Op", "Types", "Cases", "SIM0", "Honest"]
    assert {row[1]: row[3:] for row in rows} == {
        "f32": ["yes", "yes"],
        "f16": ["yes", "no"],
        "bf16": ["yes", "no"],
    }


def test_listings(testops):
    assert re.findall(r"^  (\w+)$", testops("--list-ops").stdout, re.M) == sorted(RECORDS)
    coverage = testops("--show-coverage").stdout
    assert re.findall(r"✓ (\w+)", coverage) == sorted(
        name for name, record in RECORDS.items() if not record.is_fused
    )
    assert "✗ MAP_CUSTOM1\n" in coverage


def test_a_run_in_which_nothing_ran_fails(testops, unruly):
    done = testops("-b", unruly("Honest"), "-o", REFUSED, status=1)
    assert done.stderr == "testops: no case ran on Honest: 1 selected, 1 skipped\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train", "unknown mode 'train'"),
        ("-b SIM1 -o SCALE", "did you mean SIM0"),
        ("-o SOFTMAX", "did you mean SOFT_MAX"),
        ("-o SCALE -p (", "-p '(' is not a valid regex"),
        ("-o SCALE -p nothing", "no case matches"),
        ("-o SCALE(ne=[1,2])", "must be a list of 4 integers"),
        ("-o SCALE(ne=[99999,99999,99999,9])", "too large"),
        ("-o SCALE --ggml-lib here", "--ggml-lib applies to ggml"),
        ("--shard 3/2", "3/2 is not I/N"),
        ("--output yaml", "invalid choice"),
        ("--cold", "--cold applies to perf only"),
        ("--test-file absent.log", "absent.log: No such file"),
        ("--test-file /dev/zero", "larger than the limit of 64 MiB"),
        ("replay .", "neither a bundle nor a folder of bundles"),
        ("perf -o SCALE --chart a.gif", "a chart's name ends in"),
        ("perf -o SCALE --save no/a.json", "there is no folder no"),
    ],
)
def test_a_mistake_gets_one_line(testops, arguments, message):
    done = testops(*arguments.split(), status=2)
    assert not done.stdout
    (line,) = done.stderr.splitlines()
    assert message in line
