"""Backends that crash, hang or trample memory; signals, closed pipes and full disks."""

import json
import os
import re
import resource
import signal
import time
from functools import partial
from pathlib import Path

import pytest

SMALL, WIDE = "SCALE(ne=[8,2,1,1])", "SCALE(ne=[40,2,1,1])"
AROUND_WIDE = f"{SMALL},{WIDE},SCALE(ne=[9,2,1,1])"


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z"
    except OSError:
        return True


def wait_for_the_hung_processes_to_end(folder):
    wait_for(lambda: all(map(has_ended, (folder / "pids").read_text().split())))


def test_each_misdeed_fails_its_case_and_the_run_goes_on(testops, unruly):
    expected = {
        "Crashes": "crashed with SIGSEGV",
        "Aborts": "crashed with SIGABRT",
        "Exits": "exited with status 0",
        "Raises": "Raises raised RuntimeError",
        "ChangesItsInput": "the input x was changed",
        "SkipsAnElement": "1 of 80 elements wrong",
        "Races": "run 2 differs from run 1",
    }
    names = ",".join(map(unruly, expected))
    done = testops("-b", names, "-o", AROUND_WIDE, "--output", "json", status=1)
    rows = json.loads(done.stdout)["results"]
    assert [row["status"] for row in rows] == ["OK", "FAIL", "OK"] * len(expected)
    for row in rows[1::3]:
        assert expected[row["backend"]] in row["message"]
    assert "kernel.c:12: ASSERT(n < 33) failed" in rows[4]["details"]
    assert "run alone" not in done.stdout


def test_a_crash_that_an_earlier_case_caused_is_marked(testops, unruly):
    out = testops("-b", unruly("CrashesLater"), "-o", f"{WIDE},{SMALL}", "-j", 1, status=1).stdout
    assert "1/2 tests passed" in out
    assert "no crash when run alone: suspect an earlier case" in out


def test_writes_beside_an_output_meet_a_guard_page_or_a_canary(testops, unruly):
    names = f"{unruly('WritesPastTheEnd')},{unruly('WritesBeforeTheStart')}"
    cases = ",".join(f"SCALE(ne=[{n},2,1,1])" for n in range(40, 48))
    done = testops("-b", names, "-o", cases, "--output", "json", status=1)
    rows = json.loads(done.stdout)["results"]
    for row, size in zip(rows, [*range(320, 384, 8)] * 2, strict=True):
        place = f"{size}, past the end" if "Past" in row["backend"] else "-4, before the start"
        assert re.search(rf"\bout w.* byte offset {place} of its {size} bytes$", row["message"])
    messages = {row["message"][:20] for row in rows}
    assert messages == {"crashed with SIGSEGV", "bytes outside out we"}


def test_a_hang_fails_its_case(testops, unruly, tmp_path):
    out = testops("-b", unruly("Hangs"), "-o", AROUND_WIDE, "--timeout", 1, status=1).stdout
    assert "FAIL [hung: no answer in 1 s]" in out
    assert "2/3 tests passed" in out
    wait_for_the_hung_processes_to_end(tmp_path)


def test_a_backend_that_cannot_open_gets_one_line(testops, unruly):
    done = testops("-b", unruly("CrashesOnOpening"), "-o", SMALL, status=2)
    (line,) = done.stderr.splitlines()
    assert "CrashesOnOpening: crashed with SIGABRT" in line


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_no_process(testops, unruly, tmp_path, number):
    # A shell's background job ignores SIGINT, and so would its children.
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with testops.start(
        "-b", unruly("Hangs"), "-o", AROUND_WIDE, "-j", 1, preexec_fn=listen
    ) as process:
        wait_for((tmp_path / "pids").exists)
        process.send_signal(number)
        out, err = process.communicate(timeout=60)
    wait_for_the_hung_processes_to_end(tmp_path)
    if number != signal.SIGKILL:
        assert process.returncode == 130
        assert "1/1 tests passed" in out
        assert out.endswith("INTERRUPTED\n")
        assert err == "testops: interrupted after 1 cases\n"


@pytest.mark.parametrize("output", ["console", "json"])
def test_a_closed_pipe_ends_the_run_quietly(testops, output):
    reading, writing = os.pipe()
    os.close(reading)
    done = testops("-o", SMALL, "--output", output, stdout=writing, status=141)
    os.close(writing)
    assert not done.stderr


def test_a_report_that_finds_no_room_is_an_error(testops):
    with open("/dev/full", "w") as full:
        done = testops("-o", SMALL, stdout=full, status=2)
    assert done.stderr == "testops: error: No space left on device\n"


def fill_the_disk():
    resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))


def test_a_full_disk_leaves_no_half_bundle(testops, unruly, tmp_path):
    flags = ("-b", unruly("LastColumn"), "-o", WIDE, "--save-failures", "bundles")
    done = testops(*flags, preexec_fn=fill_the_disk, status=1)
    assert "no bundle was saved in bundles: File too large" in done.stdout
    assert not list((tmp_path / "bundles").iterdir())


def test_a_full_disk_keeps_the_earlier_timings(testops, tmp_path):
    (tmp_path / "times.json").write_text("earlier")
    flags = ("perf", "-o", SMALL, "--seconds", 0.01, "--save", "times.json", "--overwrite")
    done = testops(*flags, preexec_fn=fill_the_disk, status=2)
    assert done.stderr == "testops: cannot write times.json: File too large\n"
    assert [(f.name, f.read_text()) for f in tmp_path.iterdir()] == [("times.json", "earlier")]
