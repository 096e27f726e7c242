"""The indexing ops' cases: what their strings mean, and that they catch faulty backends."""

import numpy as np
import pytest

import backend
from testops.case import MalformedCase, parse
from testops.cases import RECORDS
from testops.check import Status, check

NAMES = ["ARGMAX", "GATHER", "GET_ROWS", "SCATTER_MAX"]


def small_cases(name):
    record = RECORDS[name]
    return [c for c in record.default_cases() if record.work(c).amount < 200_000 and not c.far]


@pytest.mark.parametrize("name", NAMES)
def test_pytorch_agrees_with_the_references(name):
    pytest.importorskip("torch")
    device = backend.get("torch:cpu", threads=1)
    results = {case: check(case, device) for case in small_cases(name)[::3]}
    assert not [case for case, result in results.items() if result.status is Status.FAIL]
    assert sum(result.status is Status.OK for result in results.values()) > 30


@pytest.mark.parametrize("name", NAMES)
def test_random_cases_pass(name, rng):
    device = backend.get("SIM0", threads=3)
    statuses = [check(RECORDS[name].random(rng), device).status for _ in range(60)]
    assert set(statuses) <= {Status.OK, Status.NOT_SUPPORTED}
    assert statuses.count(Status.OK) > 40


def test_upstreams_views_of_get_rows_are_laid_out_as_upstream_does():
    text = "GET_ROWS(type=f32,n=256,m=8,r=6,be1=7,be2=1,v=1,vs0=1,offset_cols=3)"
    case = parse(text)
    x, index = case.record.inputs(case).values()
    assert str(case) == text
    assert (x.shape, x.strides[1:]) == ((1, 7, 8, 256), (11 * 259 * 4, 259 * 4, 4))
    assert x.offset == (3 * 259 + 3) * 4
    assert (index.shape, index.strides[1:], index.offset) == ((1, 7, 3), (28, 4), 4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ARGMAX(ne=[3,4],axis=2)", "axis=2"),
        ("ARGMAX(ne=[0,4])", "not empty"),
        ("GATHER(tile=[2])", "tile has the output's rank"),
        ("GATHER(index_range=[0,11])", "index range"),
        ("GET_ROWS(type=q4_0,n=33)", "multiple of 32"),
        ("SCATTER_MAX(type=i32)", "type is"),
        ("MUL_MAT(cube_m=[16,24],cube_k=[16,16],cube_n=[16,16])", "tile.m .* must divide"),
        ("MUL_MAT(split_k=1)", "tile.m"),
    ],
)
def test_contradictions_are_refused(text, message):
    with pytest.raises(MalformedCase, match=message):
        parse(text)


class Variant:
    """A backend that computes one op with the given function."""

    def __init__(self, function, name="OTHER"):
        self.function, self.name = function, name

    def supports_op(self, node):
        return True

    def compute(self, node, inputs, outputs):
        with backend.using("CPU"), np.errstate(all="ignore"):
            results = self.function(*inputs)
        for out, result in zip(outputs, results if len(outputs) > 1 else [results], strict=True):
            out[...] = result


def last_maximum(x):
    return x.shape[-1] - 1 - backend.argmax(x[..., ::-1], -1)


def last_row(src, index, initial):
    values, rows = backend.scatter_max(src[::-1], index[::-1], dim_size=10)
    return values, np.where(rows == len(src), rows, len(src) - 1 - rows)


@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("ARGMAX(ne=[50,20],pattern=ties)", last_maximum),
        ("ARGMAX(ne=[50,20],pattern=nan)", lambda x: np.nanargmax(x, -1)),
        ("GATHER(negative=1,index=[20])", lambda x, index: x.take(index, 0, mode="clip")),
        ("SCATTER_MAX(pattern=ties)", last_row),
    ],
)
def test_only_other_backends_may_side_with_a_peer(text, function):
    assert check(parse(text), Variant(function)).status is Status.OK
    assert check(parse(text), Variant(function, "SIM0")).status is Status.FAIL


def from_zero(src, index, initial):
    return backend.scatter_max(src, index, initial=np.zeros((10, 16), np.float32))


def any_slots_row(src, index, initial):
    values, _ = backend.scatter_max(src, index, dim_size=10)
    return values, (src == values[:, None]).argmax(1)


@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("ARGMAX(ne=[33,34],pattern=peak)", lambda x: x[:, :32].argmax(-1)),
        ("ARGMAX(ne=[9,9],pattern=negative)", lambda x: np.maximum(x, 0).argmax(-1)),
        ("ARGMAX(ne=[9,9],pattern=masked)", lambda x: np.where(x.max(-1) > -9, x.argmax(-1), -1)),
        ("ARGMAX(type=i64,ne=[9,30],pattern=close)", lambda x: x.astype(float).argmax(-1)),
        ("GATHER(shape=[70000],index=[99])", lambda x, index: x[index.astype(np.uint16)]),
        ("GET_ROWS(vs0=1)", lambda x, index: np.roll(x, 3, 2)[0, 0][index]),
        ("SCATTER_MAX(pattern=negative)", from_zero),
        ("SCATTER_MAX(pattern=ties)", any_slots_row),
    ],
)
def test_faults_are_not_excused(text, function):
    result = check(parse(text), Variant(function))
    assert result.status is Status.FAIL
    assert "elements wrong" in result.message
