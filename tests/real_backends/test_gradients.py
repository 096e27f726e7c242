"""grad mode passes ggml's right backward graphs, and fails one that is made wrong."""

import pytest

import backend
from testops.case import parse
from testops.check import Status, check_gradient

pytest.importorskip("llama_cpp")
from backend.devices.ggml.backward import Backward

CASES = [
    "SOFT_MAX(ne=[9,4,2,1],mask=1,scale=0.3)",
    "MUL(ne=[6,3,1,1],nr=[1,2,2,1])",
    "MUL_MAT(m=5,n=3,k=8,nr=[2,1])",
    "RMS_NORM(ne=[12,4,2,2],v=1)",
    "SWIGLU(ne_a=[16,3,1,1])",
]


@pytest.fixture(scope="module")
def cpu():
    return backend.get("ggml:CPU", threads=1)


@pytest.mark.parametrize("text", CASES)
def test_one_wrong_element_of_a_gradient_is_found(text, cpu, monkeypatch):
    assert check_gradient(parse(text), cpu).status is Status.OK
    right = Backward.gradient

    def wrong(self):
        gradient = right(self)
        gradient.flat[-1] += abs(gradient).max()
        return gradient

    monkeypatch.setattr(Backward, "gradient", wrong)
    result = check_gradient(parse(text), cpu)
    assert result.status is Status.FAIL and "slopes wrong" in result.message


def test_an_op_without_a_backward_pass_is_not_supported(cpu):
    result = check_gradient(parse("GEGLU(ne_a=[16,3,1,1])"), cpu)
    assert result.status is Status.NOT_SUPPORTED and "no backward pass" in result.message


@pytest.mark.parametrize(("device", "status"), [("ggml:CPU", 0), ("SIM0", 2)])
def test_the_command(testops, device, status):
    done = testops("grad", "-b", device, "-o", CASES[0], "-j", "1", status=status)
    assert "name a device" in done.stderr if status else "1/1 tests passed" in done.stdout
