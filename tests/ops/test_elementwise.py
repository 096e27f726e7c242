"""The elementwise references against PyTorch or a closed form, and what SIM0 does at the edges."""

import inspect
import math
import pickle

import numpy as np
import pytest

import backend
from backend.ops.elementwise.family import ROWS
from testops.case import parse
from testops.check import Status, check

torch = pytest.importorskip("torch")
F = torch.nn.functional
INF = math.inf
X = np.concatenate([np.linspace(-12, 12, 193), [0.3, -0.7, 1e-6, -1e-6]]).astype(np.float32)
UP = np.roll(X, 50)

UNARY = {
    **{name: getattr(torch, name) for name in ("abs", "sign", "negative", "floor", "ceil")},
    **{name: getattr(torch, name) for name in ("trunc", "square", "sqrt", "exp", "expm1", "log")},
    **{name: getattr(torch, name) for name in ("sin", "cos", "tanh", "sigmoid")},
    **{name: getattr(F, name) for name in ("softplus", "relu", "elu", "silu", "leaky_relu")},
    "hardsigmoid": F.hardsigmoid,
    "hardswish": F.hardswish,
    "step": lambda x: (x > 0).double(),
    "round": lambda x: x.sign() * (x.abs() + 0.5).floor(),
    "gelu": lambda x: F.gelu(x, approximate="tanh"),
    "gelu_erf": F.gelu,
    "gelu_quick": lambda x: x * torch.sigmoid(1.702 * x),
}
GATES = {
    "reglu": "relu",
    "swiglu": "silu",
    "geglu": "gelu",
    "geglu_erf": "gelu_erf",
    "geglu_quick": "gelu_quick",
}


def passes(case):
    return check(parse(case), backend.get("SIM0")).status is Status.OK


def wide(x):
    return torch.from_numpy(x).double()


def assert_reference(function, arguments, expected, **options):
    with backend.using("CPU"):
        np.testing.assert_allclose(function(*arguments, **options), expected, 2e-7, 1e-14)


@pytest.mark.parametrize("name", UNARY)
def test_unary_references(name):
    assert_reference(getattr(backend, name), [X], UNARY[name](wide(X)))


@pytest.mark.parametrize("name", GATES)
def test_gated_references(name):
    function, expected = getattr(backend, name), UNARY[GATES[name]](wide(X)) * wide(UP)
    assert_reference(function, [X, UP], expected)
    assert_reference(function, [np.concatenate([UP, X])], expected, swapped=True)


def test_references_with_parameters():
    x, up = wide(X), wide(UP)
    assert_reference(backend.clip, [X, -1.5, 2], x.clamp(-1.5, 2))
    assert_reference(backend.clip, [X], x.clamp(max=2), max=2)
    assert_reference(backend.add1, [X, 2.0], x + 2)
    gate, clipped = x.clamp(max=7), up.clamp(-7, 7)
    assert_reference(backend.swiglu_oai, [X, UP], gate * (1.702 * gate).sigmoid() * (clipped + 1))
    assert_reference(backend.swiglu_clamp, [X, UP], F.silu(gate) * clipped, limit=7)
    n, p = 0.5 + math.log1p(math.e), math.log1p(math.e**2)
    curved = torch.where(x > 0, p * x * x, (x.clamp(max=-0.25).expm1() - x) * n)
    assert_reference(backend.xielu, [X, 1, 2, 0.5, -0.25], curved + 0.5 * x)


@pytest.mark.parametrize("device", ["SIM0", "CPU"])
def test_infinities_give_the_limit(device):
    limits = {
        **dict.fromkeys(("silu", "gelu", "gelu_erf", "gelu_quick", "hardswish"), (0, INF)),
        **dict.fromkeys(("relu", "softplus", "exp"), (0, INF)),
        **dict.fromkeys(("sigmoid", "hardsigmoid", "step"), (0, 1)),
        **dict.fromkeys(("elu", "expm1"), (-1, INF)),
        **dict.fromkeys(("tanh", "sign"), (-1, 1)),
        **dict.fromkeys(("floor", "ceil", "round", "trunc", "leaky_relu"), (-INF, INF)),
    }
    x = np.array([-INF, INF, math.nan], np.float32)
    with backend.using(device):
        for name, ends in limits.items():
            np.testing.assert_array_equal(getattr(backend, name)(x), [*ends, math.nan], name)
        for name in GATES:
            assert getattr(backend, name)(x[:2], [2.0, 2.0]).tolist() == [0, INF], name
        assert backend.leaky_relu(x[:2], 0).tolist() == [0, INF]
        assert backend.xielu(x[:2], 1, 1).tolist() == [INF, INF]


def test_exact_points_and_subnormals():
    with backend.using("SIM0"):
        assert backend.exp([0.0]) == backend.cos([0.0]) == 1
        assert backend.log([1.0]) == backend.expm1([0.0]) == backend.sin([0.0]) == 0
        assert backend.hardsigmoid([-3.0, 0, 3]).tolist() == [0, 0.5, 1]
        assert backend.round([0.49999997, 0.5, 2.5, -2.5]).tolist() == [0, 1, 3, -3]
        tiny = np.array([1e-45, 1e-40], np.float32)
        np.testing.assert_allclose(backend.log(tiny), np.log(tiny.astype(float)), 2e-7)


@pytest.mark.parametrize("name", ["sin", "cos"])
@pytest.mark.parametrize("largest", [3e5, 1e30])
def test_angles_beside_a_zero_keep_their_precision(name, largest):
    x = (np.geomspace(1, largest, 5000).round() * (math.pi / 2)).astype(np.float32)
    with backend.using("SIM0"):
        np.testing.assert_allclose(
            getattr(backend, name)(x), getattr(np, name)(x.astype(float)), 3e-7
        )


@pytest.mark.parametrize("device", ["SIM0", "CPU"])
def test_add_id(device):
    a, b = np.ones((2, 2, 3), np.float32), np.arange(6, dtype=np.float32).reshape(2, 3)
    with backend.using(device):
        y = backend.add_id(a, b, [[1, -1], [0, 1]])
        assert y.tolist() == [[[4, 5, 6], [1, 1, 1]], [[1, 2, 3], [4, 5, 6]]]
        for bad in (2, -2):
            with pytest.raises(backend.InvalidIndex):
                backend.add_id(a, b, [[0, 0], [0, bad]], out=a)
    assert (a == 1).all()


def test_halves_under_an_extent():
    x = backend.input("x", (4, backend.extent("n", 8), 16), "f32")
    plan = backend.compile(backend.swiglu(x))
    for n in (0, 1, 3):
        values = np.linspace(-2, 2, 64 * n, dtype=np.float32).reshape(4, n, 16)
        np.testing.assert_array_equal(plan.run(x=values), backend.swiglu(values))


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: backend.swiglu(backend.input("x", (2, backend.extent("n", 8)), "f32")),
        lambda: backend.geglu(np.ones(5, np.float32)),
        lambda: backend.clip(X, 2, 1),
        lambda: backend.clip(X, math.nan),
        lambda: backend.swiglu_oai(X, UP, limit=-1),
        lambda: backend.tanh(np.arange(3)),
        lambda: backend.add1(X, UP),
    ],
)
def test_refusals(attempt):
    with pytest.raises(backend.InvalidArgument):
        attempt()


@pytest.mark.parametrize("op", ROWS)
def test_a_row_is_a_whole_op(op):
    function = getattr(backend, ROWS[op].name)
    assert function.__name__ == ROWS[op].name and inspect.getdoc(function)
    assert pickle.loads(pickle.dumps(function)) is function
    assert passes(f"{op}()")


@pytest.mark.parametrize("swapped", [0, 1])
def test_upstreams_gates_of_odd_width(swapped):
    assert passes(f"GEGLU(type=f32,ne_a=[5,7,11,13],v=0,swapped={swapped})")
