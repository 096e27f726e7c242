"""Views of graph tensors and of Quantized arrays behave as NumPy's do."""

import math
import pickle

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from hypothesis.extra import numpy as arrays
from numpy.testing import assert_array_equal

import backend


def value(tensor, **inputs):
    return backend.compile(tensor, "CPU").run(**inputs)


@st.composite
def reshapes(draw, count):
    shape = []
    for _ in range(draw(st.integers(0, 3))):
        shape.append(draw(st.sampled_from([n for n in range(1, 7) if count % n == 0])))
        count //= shape[-1]
    return draw(st.permutations([*shape, count]))


@settings(max_examples=150)
@given(st.data(), arrays.array_shapes(min_dims=1, max_dims=4, min_side=0, max_side=6))
def test_chains_of_views_match_numpy(data, shape):
    array = np.arange(math.prod(shape), dtype=np.float32).reshape(shape)
    key = data.draw(arrays.basic_indices(shape, allow_newaxis=True, max_dims=5))
    expected, tensor = np.asarray(array[key]), backend.input("x", shape)[key]
    order = data.draw(st.permutations(range(expected.ndim)))
    wanted = data.draw(reshapes(expected.size))
    expected = expected.transpose(order)
    plan = backend.compile(tensor.transpose(order).reshape(wanted), "CPU")
    assert_array_equal(plan.run(x=array), expected.reshape(wanted), strict=True)
    if expected.size:
        assert bool(plan.placements) != np.shares_memory(expected, expected.reshape(wanted))


def test_operators_follow_numpy():
    a, b = np.float32([[1, 2], [3, 5]]), np.float32([2, 4])
    formula = lambda x: (1 - x.T) * b / 2 + a @ (-x + 1) @ x.mT + 3 / x  # noqa: E731
    np.testing.assert_allclose(value(formula(backend.constant(a))), formula(a), 1e-6)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[1, ::-2],
        lambda x: x[..., 32:96],
        lambda x: x[None, :, 2, 64:],
        lambda x: x.transpose(1, 0, 2),
        lambda x: x.reshape(-1, 64),
        lambda x: x[:, :, :32].reshape(2, -1),
    ],
)
def test_views_of_blocks(view, rng):
    with backend.using("CPU"):
        blocks = backend.quantize(rng.random((2, 3, 128), np.float32), "q8_0")
    expected = view(blocks.dequantize())
    assert_array_equal(view(blocks).dequantize(), expected)
    assert_array_equal(value(view(backend.constant(blocks))).dequantize(), expected)
    assert_array_equal(pickle.loads(pickle.dumps(view(blocks))).dequantize(), expected)


@pytest.mark.parametrize(
    "view",
    [lambda x: x[:, 1:], lambda x: x[:, 0], lambda x: x.transpose(), lambda x: x.reshape(-1, 8)],
)
def test_a_view_cannot_cut_a_block(view):
    blocks = backend.Quantized(np.zeros((32, 34), np.uint8), "q8_0")
    for x in blocks, backend.constant(blocks):
        with pytest.raises(backend.InvalidArgument):
            view(x)


@pytest.mark.parametrize("bound", [1, 4])
def test_views_carry_an_extent(bound):
    n = backend.extent("n", bound)
    view = backend.input("x", (2, n, 6)).reshape(2, -1, 3, 2).transpose(2, 1, 0, 3)[1:]
    assert view.shape == (2, n, 2, 2)
    for size in range(bound + 1):
        x = np.arange(12 * size, dtype=np.float32).reshape(2, size, 6)
        assert_array_equal(value(view, x=x), x.reshape(2, size, 3, 2).transpose(2, 1, 0, 3)[1:])


@pytest.mark.parametrize(
    "view",
    [
        lambda x, n: x[::2],
        lambda x, n: x[n / 2],
        lambda x, n: list(x),
        lambda x, n: x.reshape(-1),
        lambda x, n: x.reshape(6, n),
        lambda x, n: x[:, n::2],
        lambda x, n: x[:, :2][:, :n],
        lambda x, n: x + np.ones((4, 6), np.float32),
    ],
)
def test_what_would_freeze_an_extent_is_refused(view):
    n = backend.extent("n", 4)
    with pytest.raises(backend.InvalidArgument, match="n<=4"):
        view(backend.input("x", (n, 6)), n)


def test_types_go_by_several_names():
    assert backend.dtype("float32") is backend.dtype(np.float32) is backend.dtype(" F32")
    assert backend.dtype("bfloat16").name == "bf16"
    assert backend.dtype("i8").numpy == np.int8  # ggml's name; NumPy would read int64
    assert (backend.dtype("Q4_K").block, backend.dtype("q4_K").size) == (256, 144)
    with pytest.raises(TypeError, match="did you mean q4_K"):
        backend.dtype("q4k")


def test_a_tensor_has_no_value_to_compare():
    x = backend.input("x", ())
    for compare in lambda: x == 0, lambda: x != 0.5, lambda: np.ones(1) == x:
        with pytest.raises(backend.InvalidType, match="no values"):
            compare()
    assert x in [None, x] and x != x + 0
