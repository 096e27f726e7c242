"""The ggml bridge runs consecutive nodes as one graph, in host memory and in a device's own."""

import numpy as np
import pytest

import backend
from backend.devices.ggml.device import Device

pytest.importorskip("llama_cpp")
rng = np.random.default_rng(0)


def data(*shape):
    return rng.uniform(-1, 1, shape).astype(np.float32)


@pytest.fixture(params=["host memory", "own memory"])
def ggml(request):
    bridge = backend.get("ggml:CPU", threads=1)
    if request.param == "own memory":
        bridge.device.host_memory = None
    return bridge


@pytest.fixture
def graphs(monkeypatch):
    """The number of nodes, views included, in each graph that is computed."""
    sizes, compute = [], Device.compute

    def counting(device, graph):
        sizes.append(device.ggml.ggml_graph_n_nodes(graph))
        compute(device, graph)

    monkeypatch.setattr(Device, "compute", counting)
    return sizes


def test_a_chain_is_one_graph_with_nothing_between_its_nodes(ggml, graphs):
    x, w = data(5, 64), data(64)
    plan = backend.compile(backend.rms_norm(backend.input("x", x.shape)) * w + x, [ggml])
    for given in (x, 2 * x + 1):
        expected = given / np.sqrt((given**2).mean(-1, keepdims=True) + 1e-5) * w + x
        np.testing.assert_allclose(plan.run(x=given), expected, atol=1e-5)
    assert graphs == [3, 3]


def chain(x, cache, rows):
    h = backend.silu(x)
    turned = backend.scale(h.reshape(4, 2, 8).swapaxes(0, 1).copy(), 2.0)
    h = backend.scale(h, 3.0, out=h)
    part = backend.add(h[1:3], x[:2], out=h[1:3])
    seen = backend.set_rows(cache, h, rows)
    return [h, part, turned, backend.mul_mat(seen[:6], h)]


def test_views_writes_and_state_mean_what_eager_calls_do(ggml, graphs):
    x, rows, first = data(4, 16), np.int32([5, 0, 2, 7]), data(8, 16)
    second = first.copy()
    outputs = chain(backend.constant(x), backend.state(first), rows)
    results = backend.compile(outputs, [ggml]).run()
    for actual, expected in zip(results, chain(x, second, rows), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4)
    np.testing.assert_allclose(first, second, atol=1e-5)
    assert len(graphs) == 1


def test_an_index_that_the_graph_computes_is_checked(ggml):
    index = backend.cast(backend.input("index", (2,), "i32"))
    table = data(4, 8)
    plan = backend.compile(backend.get_rows(table, index), [ggml])
    np.testing.assert_array_equal(plan.run(index=np.int32([3, 1])), table[[3, 1]])
    with pytest.raises(IndexError, match="is 4; it must be 0 to 3"):
        plan.run(index=np.int32([4, 1]))


def test_an_extent_of_zero(ggml):
    n = backend.extent("n", 8)
    w, x, kept = data(3, 8), data(2, 8), data(2, 8)
    product = backend.mul_mat(backend.constant(w)[:, :n], backend.constant(x)[:, :n])
    plan = backend.compile([product + 1.0, backend.silu(backend.constant(kept))], [ggml, "SIM0"])
    for size in (0, 5, 0, 8):
        total, other = plan.run(n=size)
        np.testing.assert_allclose(total, x[:, :size] @ w[:, :size].T + 1, atol=1e-5)
        np.testing.assert_allclose(other, kept / (1 + np.exp(-kept)), atol=1e-5)


@pytest.mark.parametrize("shape", [(4, 1, 16), (3, 1, 1, 16), (2, 1, 3, 16), (1, 4, 1, 16)])
@pytest.mark.parametrize("function", [backend.swiglu, lambda x: backend.silu(x[..., :8])])
def test_rows_with_gaps_under_axes_of_one(shape, function):
    x = data(*shape)
    with backend.using("ggml:CPU", "SIM0"):
        actual = function(x)
    np.testing.assert_allclose(actual, function(x), atol=1e-5)
