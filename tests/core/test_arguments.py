"""How parameters, Python numbers and packed weights cross into a call."""

import copy
import os
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import backend
from backend.dtypes import F32
from backend.eager import call
from backend.ops.spec import OPS, Op

ROOT = Path(__file__).parents[2]
X = np.ones((2, 4), np.float32)


@pytest.mark.parametrize("number", [float, np.float32])
def test_the_sign_of_a_zero_parameter_counts(number):
    for zero in 0.0, -0.0, 0.0:
        eager = backend.scale(X, number(zero), number(zero))
        planned = backend.compile(backend.scale(backend.constant(X), zero, zero)).run()
        assert np.signbit([eager, planned]).mean() == np.signbit(zero)


@pytest.mark.parametrize("equal", [1.0, True, np.float32(1)])
def test_an_equal_parameter_of_another_type_is_checked_anew(equal):
    for use in (
        lambda one: backend.argmax(X, axis=one),
        lambda one: backend.gather(X, [0], view=(one, 1)),
    ):
        use(1)
        with pytest.raises(backend.InvalidType):
            use(equal)


def test_python_floats_keep_their_precision_where_the_op_can():
    assert backend.argmax([0.1, 0.1 + 1e-9]) == 1
    assert backend.argmax([1e300, 2e300]) == 1
    assert backend.cast([0.1], "f64")[0] == backend.cast(0.1, out=np.zeros(())) == 0.1
    assert backend.compile(backend.cast([0.1], out=backend.state(np.zeros(1)))).run() == 0.1
    with backend.using("SIM0"):
        assert backend.cast([0.1], "f16") == np.float16(0.1)
    assert backend.cast([16777217.0], "i64") == 16777217
    assert backend.silu([0.1]).dtype == backend.gather([0.1], [0]).dtype == np.float32


@pytest.mark.parametrize(("kind", "bits"), [("f16", 10), ("bf16", 7), ("f8_e4m3", 3)])
def test_a_python_float_is_rounded_once(kind, bits):
    step = 2.0**-bits
    above_a_tie = 1 + step / 2 + 2.0**-40  # which f32 would make a tie
    table = np.zeros((1, 1), backend.dtype(kind).numpy)
    with backend.using("SIM0"):
        assert backend.cast([above_a_tie], kind) == 1 + step
        assert backend.cast(above_a_tie, out=table.copy()) == 1 + step
        assert backend.set_rows(table, [[above_a_tie]], [0]) == 1 + step


@pytest.mark.parametrize("name", ["SIM0", "CPU"])
@pytest.mark.parametrize("kind", ["f32", "f16", "bf16", "f64", "i32"])
def test_a_fill_keeps_the_sign_of_zero(name, kind):
    x = backend.cast(X, kind)
    with backend.using(name):
        for zero in 0.0, -0.0:
            for y in backend.full_like(x, zero), backend.pad(x, 1, constant_values=zero)[0]:
                assert y.tobytes() == np.full_like(y, zero).tobytes()


@pytest.mark.parametrize("shape", [(), (1,), (2, 1)])
@pytest.mark.parametrize("kind", [np.float32, bool])
def test_a_softmax_mask_broadcasts_along_its_rows(shape, kind):
    mask = np.arange(1, 1 - np.prod(shape), -1).reshape(shape).astype(kind)
    with backend.using("SIM0"):
        y = backend.soft_max(X, mask)
    assert (y == np.broadcast_to(np.where(mask, 0.25, 0.25 * (kind is not bool)), X.shape)).all()


def test_a_plan_converts_lists_to_its_inputs_types():
    types = {"a": "i32", "b": "f16", "c": "f64"}
    plan = backend.compile([backend.input(name, (1,), kind) for name, kind in types.items()])
    results = plan.run(a=[3], b=[1], c=[0.1])
    assert [(y.dtype.name, y[0]) for y in results] == [
        ("int32", 3),
        ("float16", 1),
        ("float64", 0.1),
    ]
    for bad, words in ([0.5], "holds floats"), ([1 << 40], "must fit i32"):
        with pytest.raises(backend.InvalidArgument, match=words):
            plan.run(a=bad, b=[1], c=[1])


@pytest.fixture
def new_op():
    yield lambda *fields, **named: Op("NEW", *fields, **named)
    del OPS["NEW"]


def test_an_op_without_sources(new_op):
    op = new_op((), lambda node: np.arange(node.shape[0]))

    def build(count, out):
        return op.node((), F32, (backend.ops.checks.size("count", count),), out)

    assert call(build, (), (3,)).tolist() == [0, 1, 2]
    assert backend.compile(call(build, (), (backend.extent("n", 9),))).run(n=2).tolist() == [0, 1]


@pytest.mark.parametrize("wrap", [np.asarray, backend.state])
def test_an_op_that_updates_three_arrays_in_place(new_op, wrap):
    op = new_op(tuple("abc"), lambda node, a, b, c: (a + b, b + c, c + a), in_place=tuple("abc"))

    def build(a, b, c, out):
        return op.nodes((a, b, c), [(F32, a.shape)] * 3, out)

    arrays = np.float32([[1], [2], [4]])
    given = tuple(map(wrap, arrays))
    results = call(build, given, (), given)
    if wrap is backend.state:
        backend.compile(results[2]).run()
    assert arrays.ravel().tolist() == [3, 6, 5]
    with pytest.raises(ValueError, match="separate|overlap"):
        call(build, given, (), (given[0], given[1], given[1]))


@pytest.mark.parametrize("kind", ["f32", "q4_0"])
def test_packed_weights_can_be_copied_and_opened_on_another_target(kind, rng):
    packed = backend.pack(backend.cast(rng.random((64, 256), np.float32), kind))
    x = rng.random((3, 256), np.float32)
    expected = backend.mul_mat(packed, x)
    assert_allclose(backend.mul_mat(copy.deepcopy(packed), x), expected, 1e-6)
    script = (
        "import backend, pickle, sys; "
        "pickle.dump(backend.mul_mat(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", script],
        input=pickle.dumps((packed, x)),
        cwd=ROOT,
        env=os.environ | {"GGML_SIM_TARGET": backend.get("SIM0").targets()[-1]},
    )
    assert_allclose(pickle.loads(output), expected, 1e-2)


def test_the_version_is_a_release_number():
    assert re.match(r"\d+\.\d+\.\d+", backend.__version__)


@pytest.mark.parametrize(
    ("mistake", "name"),
    [
        (lambda: backend.group_norm(X, 2, out=(X.copy(),)), "out"),
        (lambda: backend.set_window(X, X, out=(X.copy(),)), "out"),
        (lambda: backend.concat(np.array(1.0)), "arrays"),
        (lambda: backend.pad(X, 1, X), "mode"),
        (lambda: backend.rope(X[None], [0], sections=np.array(2)), "sections"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_named(mistake, name):
    with pytest.raises(backend.InvalidArgument, match=f"^{name} is"):
        mistake()
