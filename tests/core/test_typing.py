"""A type checker follows a user's program, and catches its mistakes."""

import os
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROGRAM = """
import numpy as np
import backend

array = np.ones((2, 4), np.float32)
n = backend.extent("n", 8)
x = backend.input("x", (n, 4), np.float32)
total = backend.state(array)
total += backend.silu(x)[n - 2 : n] / n
total += backend.scale(x, 1 / n)[-2:]
plan = backend.compile(total, [backend.get("SIM0"), "CPU"])
print(plan.run(x=array).sum(), backend.silu(array).mean())
first, second = backend.compile([x, x.reshape(n, 2, 2).T]).run(x=array)
print(backend.quantize(array, "q8_0").raw, backend.quantize(x, "q8_0").sources)
print(backend.concat([array, x]).sources, backend.concat([array, array]).sum())
backend.scale(backend.gather(array, range(2)), np.float32(2))

backend.cast(array, 3.5)  # wrong
backend.matmul(array, array, tile=16)  # wrong
backend.quantize(array, "q8_0").sources  # wrong
backend.silu("hello")  # wrong
backend.input("x", "four")  # wrong
backend.extent("n", 2.5)  # wrong
backend.compile(array)  # wrong
x + "one"  # wrong
backend.mul_mat(backend.pack(array), array).sources  # wrong
backend.silu(x).tolist()  # wrong
backend.silu(array).sources  # wrong
plan.run(x=array).explain()  # wrong
backend.compile([x]).run(x=array).shape  # wrong
"""


def test_mypy_catches_wrong_arguments_and_wrong_uses_of_results(tmp_path, monkeypatch, request):
    api = pytest.importorskip("mypy.api")
    (tmp_path / "user.py").write_text(PROGRAM)
    (tmp_path / "mypy.ini").write_text(
        "[mypy]\nfollow_imports = silent\n[mypy-torch.*,gguf.*]\nfollow_imports = skip\n"
    )
    cache = getattr(request.config, "cache", None)
    monkeypatch.setenv("MYPYPATH", str(ROOT))
    monkeypatch.chdir(tmp_path)
    report = api.run(["--cache-dir", str(cache.mkdir("mypy") if cache else os.devnull), "user.py"])
    flagged = {int(line) for line in re.findall(r"user.py:(\d+): error", report[0])}
    lines = enumerate(PROGRAM.split("\n"), 1)
    assert flagged == {number for number, line in lines if line.endswith("# wrong")}, report
