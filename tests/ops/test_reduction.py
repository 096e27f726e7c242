"""Sums, norms and softmax: their references, their accuracy, and the bounds that guard it."""

import itertools
import signal

import numpy as np
import pytest

import backend
import testops.cases  # noqa: F401 (it sets the tolerances)
from testops.judging.tolerance import tolerance_of
from testops.judging.trial import Trial

torch = pytest.importorskip("torch")
F = torch.nn.functional
X = np.random.default_rng(0).normal(size=(3, 6, 5, 7)).astype(np.float32)
WIDE = torch.from_numpy(X).double()
AXES = [None, -1, *(axes for n in range(5) for axes in itertools.combinations(range(4), n))]


@pytest.fixture(params=["SIM0", "CPU"])
def device(request):
    with backend.using(request.param):
        yield


def assert_close(actual, expected):
    assert actual.shape == tuple(expected.shape)
    np.testing.assert_allclose(actual, expected, 1e-6, 1e-12)


@pytest.mark.parametrize("name", ["sum", "mean"])
@pytest.mark.parametrize("x", [X, X.T, X[::-1, 1:, :, ::2]], ids=["dense", "transposed", "cut"])
def test_any_axes(device, name, x):
    for axis, keepdims in itertools.product(AXES, (False, True)):
        expected = getattr(np, name)(x.astype(float), axis, keepdims=keepdims)
        assert_close(getattr(backend, name)(x, axis, keepdims=keepdims), expected)
        out = np.zeros(expected.shape[::-1], np.float32).T
        assert_close(getattr(backend, name)(x, axis, keepdims=keepdims, out=out), expected)


def test_scalars_and_empty_axes(device):
    one, none = np.array(3, np.float32), np.ones((2, 0), np.float32)
    assert backend.sum(one) == backend.mean(one) == backend.cumsum(one) == 3
    assert backend.sum(none, 1).tolist() == [0, 0] and backend.sum(none) == 0
    assert np.isnan(backend.mean(none, 1)).all() and backend.mean(none, 0).shape == (0,)


def test_references(device):
    assert_close(backend.cumsum(X), WIDE.flatten().cumsum(0))
    for axis in range(4):
        assert_close(backend.cumsum(X, axis), WIDE.cumsum(axis))
        assert_close(backend.soft_max(X, axis=axis), WIDE.softmax(axis))
    keep = np.array([True, False] * 3)[:, None, None]
    masked = WIDE.masked_fill(~torch.from_numpy(keep), -np.inf)
    assert_close(backend.soft_max(X, keep, axis=1), masked.softmax(1))
    assert_close(backend.l2_norm(X, 2.5), F.normalize(WIDE, dim=-1, eps=2.5))
    for part in (np.s_[:], np.s_[..., 0], np.s_[..., 0, 0]):
        assert_close(backend.group_norm(X[part], 2), F.group_norm(WIDE[part], 2))
    assert_close(backend.group_norm(X[:, :5], 2)[:, 3:], F.group_norm(WIDE[:, 3:5], 1))
    assert backend.count_equal([[1, 2], [3, 4]], [[1, 0], [3, 4]]) == 3


@pytest.mark.parametrize("axis", [None, 0, 1, (0, 2), (1, 2)])
def test_a_mean_over_an_extent_divides_by_its_real_size(axis):
    x = backend.input("x", (3, backend.extent("n", 8), 5), "f32")
    plan = backend.compile(backend.mean(x, axis))
    for n in (1, 2, 6):
        values = np.ascontiguousarray(X[:, :n, :, 0])
        assert_close(plan.run(x=values), values.astype(float).mean(axis))


def test_sums_that_cancel(device):
    x = np.tile(np.array([1e8, 1, -1e8], np.float32), 1 << 16)
    assert backend.sum(x) == backend.cumsum(x)[-1] == 1 << 16
    assert (backend.sum(np.tile(x[:, None], 8), 0) == 1 << 16).all()
    assert backend.mean(np.full(4096, 60000, np.float16)) == 60000


@pytest.mark.parametrize("width", [7, 4096, 300001])
def test_the_norm_of_a_constant_row_is_zero(device, width):
    x = np.full((1, 1, width), 1000.1, np.float32)
    assert not backend.norm(x).any() and not backend.group_norm(x, 1).any()


@pytest.mark.parametrize("name", ["norm", "rms_norm", "l2_norm", "soft_max", "mean"])
def test_a_row_of_2_to_the_26_keeps_its_accuracy(name):
    """The row repeats a short one, from whose result its own follows."""
    short, times = (100 + X.ravel()[:512]).astype(np.float32), 1 << 17
    x, function = np.tile(short, times), getattr(backend, name)
    with backend.using("CPU"):
        expected = function(short) / {"l2_norm": times**0.5, "soft_max": times}.get(name, 1)
    with backend.using("SIM0"):
        y = function(x) if name == "mean" else function(x, out=x).reshape(times, -1)[::4099]
    np.testing.assert_allclose(y, np.broadcast_to(expected, y.shape), 2e-6)


@pytest.mark.parametrize("name", ["norm", "rms_norm", "l2_norm"])
@pytest.mark.parametrize("size", [2.0**83, 2.0**124, 2.0**-83])
def test_squares_may_leave_f32(device, name, size):
    function = getattr(backend, name)
    assert_close(function(X * np.float32(size), 0), function(X, 0))


def test_the_bound_does_not_excuse_a_drifting_mean():
    x = np.full((1, 4096), 1000.1, np.float32)
    node, bound = backend.norm(backend.constant(x)), tolerance_of("NORM").bound
    assert bound(Trial(node, {"x": x}, strict=True)).max() < 1e-6
    # Another backend may round its mean to f32, which moves it by up to half a step of 2^-14.
    assert bound(Trial(node, {"x": x}, strict=False)).min() > 2**-15 / 1e-5**0.5


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_a_huge_sum_can_be_interrupted(axis):
    x = np.broadcast_to(np.ones(1 << 12, np.float32), (1 << 27, 1 << 12))
    x = x.T if axis == 1 else x
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with backend.using("SIM0"), pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            backend.sum(x, axis)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: backend.sum(X, (1, -3)),
        lambda: backend.sum(X, 4),
        lambda: backend.mean(np.arange(3)),
        lambda: backend.sum(X, 1, out=np.zeros(105, np.float32)),
        lambda: backend.group_norm(X, 0),
        lambda: backend.soft_max(X, axis=1, sinks=np.zeros(6, np.float32)),
        lambda: backend.count_equal([1, 2], [1]),
    ],
)
def test_refusals(attempt):
    with pytest.raises(backend.InvalidArgument):
        attempt()


@pytest.mark.parametrize("axis", [0, 2, -1])
def test_soft_max_of_more_than_four_axes(axis, rng):
    x, mask = (rng.normal(size=n).astype(np.float32) for n in [(2, 3, 2, 1, 4, 5), (3, 1, 1, 4, 1)])
    terms = np.exp(x.astype(float) + mask)
    expected = terms / terms.sum(axis, keepdims=True)
    np.testing.assert_allclose(backend.soft_max(x, mask, axis=axis), expected, rtol=2e-6)
