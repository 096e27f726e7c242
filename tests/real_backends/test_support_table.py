"""`support --output csv` gives ggml's CPU backend the marks that upstream's own table has."""

import csv

import pytest

pytest.importorskip("llama_cpp")


def test_the_marks_of_the_cpu_backend(testops):
    ops = "SOFT_MAX,SCALE,GET_ROWS_BACK,MUL_MAT_HADAMARD,GATHER"
    out = testops("support", "-b", "ggml:CPU", "-o", ops, "--output", "csv").stdout
    answers = {}
    for row in csv.DictReader(out.splitlines()):
        assert (row["backend_reg_name"], row["test_mode"]) == ("CPU", "support")
        answers.setdefault(row["op_name"], set()).add(row["error_message"])
    full = {op: {"yes"} for op in ("SOFT_MAX", "SCALE", "MUL_MAT_HADAMARD")}
    assert answers == full | {"GET_ROWS_BACK": {"yes", "no"}}
