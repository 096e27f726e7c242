"""`perf`: rivals, saved timings and charts. Nothing here depends on how fast anything is."""

import json
import re
from pathlib import Path

import pytest
from PIL import Image

from testops.errors import UsageError
from testops.judging import timing
from testops.running.saved import SavedTimings

VERSION_1 = Path(__file__).parent / "data" / "timings-v1.json"
SCALE, PRODUCT = "SCALE(ne=[64,4,1,1])", "MUL_MAT(m=8,n=4,k=32)"
QUICK = ("perf", "--seconds", 0.01)


def test_a_run_is_saved_drawn_and_compared(testops, tmp_path):
    cases = (*QUICK, "-o", f"{SCALE},{PRODUCT}")
    out = testops(*cases, "--vs", "CPU", "--save", "a.json", "--chart", "a.png").stdout
    assert re.search(r"\d+ runs - +[\d.]+ us/run - +2 kB/run - +[\d.]+ GB/s \+-[\d.]+%", out)
    assert re.search(r"2\.05 kFLOP/run - +[\d.]+ [kMG]FLOPS", out)
    assert "(geometric mean of 2," in out
    text = (tmp_path / "a.json").read_text()
    scale, product = json.loads(text)["results"]
    assert (scale["bytes"], product["flops"]) == (2 * 64 * 4 * 4, 2 * 8 * 4 * 32)
    assert product["vs"][0]["backend"] == "CPU"
    with Image.open(tmp_path / "a.png") as chart:
        assert chart.format == "PNG"

    assert testops(*cases, "--compare", "a.json").stdout.count("vs saved SIM0:") == 3
    assert "pass --overwrite" in testops(*cases, "--save", "a.json", status=2).stderr
    assert (tmp_path / "a.json").read_text() == text


def test_version_1_timings_still_open(testops):
    flags = ("-o", f"{SCALE},{PRODUCT}", "--compare", VERSION_1, "--output", "json")
    scale, product = json.loads(testops(*QUICK, *flags).stdout)["results"]
    assert scale["vs"][0]["seconds"] == json.loads(VERSION_1.read_text())["results"][0]["seconds"]
    assert product["vs"][0]["message"] == "that run did not time this case"


def test_a_wrong_answer_is_not_timed(testops, unruly):
    flags = ("-b", f"SIM0,{unruly('LastColumn')}", "--vs", unruly("LastColumn"), "-o", SCALE)
    right, wrong = json.loads(testops(*QUICK, *flags, "--output", "json", status=1).stdout)[
        "results"
    ]
    assert ["seconds" in row for row in (right, right["vs"][0], wrong)] == [True, False, False]
    assert right["vs"][0]["status"] == wrong["status"] == "FAIL"


def test_cold_inputs_outgrow_the_cache(testops):
    out = testops(*QUICK, "--cold", "-o", SCALE, "--output", "json").stdout
    assert json.loads(out)["cold"]
    assert timing.copies_to_evict(2**20) * 2**20 > timing.cache_bytes()
    turns = []
    call = timing.rotation([lambda n=n: turns.append(n) for n in range(3)])
    for _ in range(4):
        call()
    assert turns[3:] == [0, 1, 2, 0]


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ([], "holds no timings"),
        (7, "is damaged"),
        ([{"case": "A()", "backend": "B", "seconds": 0}], "is damaged"),
    ],
)
def test_damaged_timings_are_refused(tmp_path, results, message):
    path = tmp_path / "times.json"
    path.write_text(json.dumps(json.loads(VERSION_1.read_text()) | {"results": results}))
    with pytest.raises(UsageError, match=message):
        SavedTimings(path)
