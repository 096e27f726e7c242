"""testops on real libraries: no false alarms, and the faults that are known to be there."""

import json
import os
from importlib.util import find_spec
from pathlib import Path

import pytest

# The folder of conda-forge's llama.cpp 9222, whose CPU backend has the three faults below.
GGML_9222 = os.environ.get("GGML_9222")
HOSTS = [path for path in os.environ.get("GGML_SIM_HOSTS", "").split(os.pathsep) if path]
MEAN = "FLASH_ATTN_EXT(hsk=64,hsv=64,nh=1,nb=8,masking=zero,pattern=constant,{})"
FIXED_SINCE_9222 = [
    MEAN.format("kv=64,value=40000"),
    MEAN.format("kv=4096"),
    "MUL_MAT(type_a=f16,m=16,n=1,k=32,pattern=spike,value=70000)",
]
FAULTS_OF_PYTORCH = [  # by their parameters
    r"ne=\[70,3,1,1\].*pattern=scaled,value=(1e-25|1\d{25})",
    r"ne_a=\[70,9,1,1\].*pattern=any_size",
    r"(k=262400|ne_kernel=\[3,3,4000,).*pattern=constant",
    r"pool_type=avg.*pattern=constant",
]


@pytest.fixture
def run(testops):
    def rows(*arguments, status=0):
        return json.loads(testops("--output", "json", *arguments, status=status).stdout)["results"]

    return rows


@pytest.mark.fetched
@pytest.mark.skipif(not GGML_9222, reason="set GGML_9222 to the folder of llama.cpp 9222")
def test_the_f16_faults_of_llama_cpp_9222_are_found(run):
    cases = ",".join(FIXED_SINCE_9222)
    rows = run("-b", "ggml:CPU", "--ggml-lib", GGML_9222, "-o", cases, status=1)
    assert [row["details"][0].split()[-5:-2] for row in rows] == [
        ["inf,", "expected", "40000"],
        ["0.5,", "expected", "1"],
        ["inf,", "expected", "70000"],
    ]


@pytest.mark.fetched
@pytest.mark.parametrize("host", HOSTS)
def test_an_earlier_release_is_not_blamed_for_what_it_never_took(run, host):
    cases = [
        "FLASH_ATTN_EXT(hsk=64,hsv=64,nh=2,kv=113,nb=3,mask=1)",  # its mask may need padding
        "MUL_MAT_ID(type_a=f16,n_mats=8,n_used=4,m=64,n=9,k=128,skip=1)",
        "ADD_ID(skip=1)",
    ]
    rows = run("-b", "ggml:CPU", "--ggml-lib", str(Path(host).parent), "-o", ",".join(cases))
    assert len(rows) == 3 and rows[0]["status"] == "OK"
    assert {row["status"] for row in rows} <= {"OK", "not supported"}


@pytest.mark.skipif(not find_spec("llama_cpp"), reason="needs llama-cpp-python")
def test_a_later_ggml_passes_those_cases(run):
    rows = run("-b", "ggml:CPU", "-o", ",".join(FIXED_SINCE_9222))
    assert [row["status"] for row in rows] == ["OK"] * 3


@pytest.mark.skipif(not find_spec("torch"), reason="needs torch")
def test_pytorch_passes_a_sample_of_the_default_run(run):
    """But for its faults in docs/checks.md, which any new case might move into the sample."""
    others = f"^(?!.*({'|'.join(FAULTS_OF_PYTORCH)}))"
    rows = run("-b", "torch:cpu", "-p", others, "--shard", "1/61", "-j", "1")
    assert {row["status"] for row in rows} == {"OK", "not supported"}
