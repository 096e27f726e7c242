"""What a backend's CI relies on: baselines, the summary, and commands that repeat a failure."""

import csv
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from testops.case import parse
from testops.files import casefile

HERE = Path(__file__).parent


def scale(n, more=""):
    return str(parse(f"SCALE(ne=[{n},1,1,1]{more})"))


CASES = ",".join([*map(scale, (8, 9, 10, 33, 40)), scale(8, ",type=f16")])


@pytest.fixture
def baseline(testops, unruly, tmp_path):
    report = testops("-b", unruly("LastColumn"), "-o", CASES, "--output", "json", status=1).stdout
    (tmp_path / "baseline.json").write_text(report)
    return tmp_path / "baseline.json"


def test_only_what_got_worse_fails_the_run(testops, unruly, baseline):
    same = testops("-b", unruly("LastColumn"), "-o", CASES, "--baseline", baseline, "-q").stdout
    assert "failing as before: 2" in same
    assert "SCALE" not in same
    flags = ("-b", unruly("NextRelease"), "--baseline", baseline, "-o")
    done = testops(*flags, CASES, status=1)
    assert done.stdout.partition("Since the baseline:")[2].split()[:-8] == [
        *("new", "failures:", "1", scale(9), "lost", "support:", "1", scale(10)),
        *("fixed:", "1", scale(33), "newly", "supported:", "1", scale(8, ",type=f16")),
        *("failing", "as", "before:"),
    ]
    assert len(casefile.read(done.stdout, "report").entries) == 6
    lost = testops(*flags, f"{scale(10)},{scale(40)}", "--output", "junit", status=1)
    assert 'failures="1" errors="0" skipped="1"' in lost.stdout


def test_the_guides_job(testops, unruly, tmp_path):
    guide = (HERE.parents[1] / "docs/testing.md").read_text().partition("\n## In CI")[2]
    record, job = re.findall(r"python -m testops test .*", guide)[:2]

    def status(command, name):
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        variables = os.environ | {"PATH": path, "BACKEND": unruly(name), "OPS": CASES}
        return subprocess.run(["sh", "-ec", command], cwd=tmp_path, env=variables).returncode

    assert status(record, "LastColumn") == status(job, "LastColumn") == 0
    assert not list((tmp_path / "failures").iterdir())
    assert status(job, "NextRelease") == 1
    [bundle] = (tmp_path / "failures").glob("*/bundle.json")
    assert json.loads(bundle.read_text())["case"] == scale(9)


def test_a_known_failure_does_not_hide_a_crash(testops, unruly, baseline):
    done = testops("-b", unruly("Aborts"), "-o", scale(40), "--baseline", baseline, status=1)
    assert "1 new failure" in done.stderr


def test_a_report_of_the_first_release_in_another_spelling_is_a_baseline(testops, unruly, tmp_path):
    result = {"backend": "old", "case": "scale(ne=[40,1,1,1])", "status": "FAIL"}
    report = {"format": "testops-report", "version": 1, "mode": "test", "results": [result]}
    (tmp_path / "old.json").write_text(json.dumps(report))
    flags = ("-b", unruly("LastColumn"), "-o", scale(40), "--baseline", "old.json")
    testops(*flags)
    assert "no baseline for support" in testops("support", *flags, status=2).stderr


def test_the_pytest_helper_expects_the_baselines_failures(testops, baseline, tmp_path):
    shutil.copy(HERE / "unruly_backends.py", tmp_path)
    (tmp_path / "test_mine.py").write_text(
        "from unruly_backends import NextRelease\n"
        "from testops.pytest_helper import backend_tests\n"
        f"test = backend_tests(NextRelease, {CASES!r}, baseline='baseline.json')\n"
    )
    command = [sys.executable, "-m", "pytest", "-q"]
    out = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "2 failed, 3 passed, 1 xfailed" in out


def test_the_summary_puts_the_worst_first_with_a_smallest_example(testops, unruly):
    cases = [scale(8), scale(41), scale(42, ",pattern=large"), scale(99), scale(42), scale(40)]
    out = testops("-b", unruly("Mixed"), "-o", ",".join(cases), "--quiet", status=1).stdout
    assert scale(8) not in out
    lines = out.partition("worst first:\n")[2].splitlines()
    assert lines[0:12:3] == [
        "  SCALE: a crash, a hang or an exception, in 1 case; upstream's check would fail it",
        "  SCALE: wrong on ordinary inputs, in 2 cases; upstream's check would fail them",
        "  SCALE: wrong on extreme inputs, in 1 case; upstream's check would fail it",
        "  SCALE: barely over its bound, in 1 case; upstream's check would pass it",
    ]
    assert lines[4].strip() == scale(42)


def test_a_failure_that_needs_an_earlier_case_is_repeated_with_it(testops, unruly):
    culprit, victim = scale(8, ",scale=2"), scale(8, ",scale=3")
    cases = ",".join([scale(5), scale(6), culprit, scale(7), victim])
    flags = ("-b", unruly("KeepsATable"), "-o", cases, "-j", 1, "--save-failures", "saved")
    out = testops(*flags, status=1).stdout
    assert "it needs 1 earlier case" in out
    assert "SCALE: wrong only after earlier cases" in out
    commands = dict(re.findall(r"(repeat|replay): python -m testops (.*)", out))
    assert shlex.split(commands["repeat"])[-4:] == ["-o", culprit, "-o", victim]
    for command in commands.values():
        assert f"{victim}: FAIL" in testops(*shlex.split(command), status=1).stdout


def test_a_read_past_an_input_names_it(testops, unruly):
    out = testops(
        "-b", unruly("ReadsPastTheEnd"), "-o", f"{scale(40)},{scale(41)}", status=1
    ).stdout
    assert re.search(r": x was read or written at byte offset (16\d), past the end of its \1 ", out)


def test_the_support_table_charges_a_device_only_with_its_own_refusals(testops, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import backend\n"
        "class ByBridge(backend.Refusal):\n"
        "    by_bridge = True\n"
        "class Mine:\n"
        "    name, compute = 'ggml:Mine0', print\n"
        "    def supports_op(self, node):\n"
        "        if node.shape[-1] == 9:\n"
        "            return ByBridge('no way to ask')\n"
        "        return node.shape[-1] == 8 and max(node.strides) < 2**30\n"
    )
    cases = [scale(8), scale(9), scale(10), "SCALE(ne=[8,2,1,1],far=out)", "SCALE(novel=1)"]
    done = testops("support", "-b", "mine.py:Mine", "-o", ",".join(cases), "--output", "csv")
    rows = list(csv.DictReader(done.stdout.splitlines()))
    assert [(f"SCALE({row['op_params']})", row["error_message"]) for row in rows] == [
        (scale(8), "yes"),
        (scale(10), "no"),
    ]
    assert rows[0]["backend_reg_name"] == "Mine"
    assert "no row for 3 cases" in done.stderr
