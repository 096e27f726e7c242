"""The movement ops against NumPy, on the kernels and on the references."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import backend


@pytest.fixture(params=["SIM0", "CPU"], autouse=True)
def device(request):
    with backend.using(request.param):
        yield request.param


def counting(*shape, dtype=np.float32):
    return np.arange(1, 1 + np.prod(shape, dtype=int)).reshape(shape).astype(dtype)


X = counting(3, 4, 5)
VIEWS = [X, X.T, X[::-1, :, ::-2], np.broadcast_to(X[0, :, :1], (2, 4, 3)), X.astype(np.int8)]


def same(actual, expected):
    assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("x", VIEWS)
def test_calls_mean_what_numpy_s_do(x):
    for axis in range(-3, 3):
        same(backend.concat([x, x[::-1], x], axis), np.concatenate([x, x[::-1], x], axis))
    for reps in (2, (3, 1), (2, 1, 2, 3), 0):
        same(backend.tile(x, reps), np.tile(x, reps))
    for widths in (1, (0, 2), [(1, 0), (0, 0), (9, 11)], np.array([[2, 1]])):
        for mode in ("constant", "wrap", "reflect"):
            same(backend.pad(x, widths, mode), np.pad(x, widths, mode))
    same(backend.pad(x, 1, constant_values=-3), np.pad(x, 1, constant_values=-3))
    for shift, axis in [(7, None), (-1, 0), (2, (0, 2)), ((1, 9), (1, -1)), ((1, 1), 1)]:
        same(backend.roll(x, shift, axis), np.roll(x, shift, axis))
    for k in (-9, -1, 0, 2, 2**70):
        same(backend.tril(x, k), np.tril(x, min(k, 9)))
        same(backend.triu(x, k), np.triu(x, min(k, 9)))
    same(backend.full_like(x, -2), np.full_like(x, -2))
    same(backend.diag_embed(x)[1, 2], np.diag(x[1, 2]))


def test_any_number_of_arrays_join_at_once_and_in_a_graph(device):
    parts = [counting(2, n % 4) + n for n in range(70)]
    same(backend.concat(parts, 1), np.concatenate(parts, 1))
    same(backend.concat(parts[1:2]), parts[1])
    graph = backend.concat([*parts, backend.input("x", (2, 3))], 1)
    same(backend.compile(graph, device).run(x=parts[3]), np.concatenate([*parts, parts[3]], 1))


def test_blocks_join_as_they_are():
    blocks = [backend.quantize(np.sin(counting(2, n)), "q4_1") for n in (32, 64)]
    same(backend.concat(blocks, 1).raw, np.concatenate([x.raw for x in blocks], 1))


def test_other_axes_may_be_extents(device):
    x = backend.input("x", (backend.extent("n", 8), 5))
    y = backend.roll(
        backend.tile(backend.pad(backend.concat([x, x], 1), [(0, 0), (1, 2)]), 2), 3, 1
    )
    wanted = np.roll(np.tile(np.pad(np.hstack([X[0], X[0]]), [(0, 0), (1, 2)]), 2), 3, 1)
    same(backend.compile(y, device).run(x=X[0]), wanted)
    for call in (
        lambda: backend.concat([x, x]),
        lambda: backend.pad(x, 1),
        lambda: backend.roll(x, 1),
    ):
        with pytest.raises(backend.InvalidValue):
            call()


def test_windows_are_set_and_added_to():
    values, wanted = -counting(2, 3), X.copy()
    wanted[1, 2:, 1:4] = values
    same(backend.set_window(X, values, (1, 2, 1)), wanted)
    same(backend.set_window(X, values, 31), wanted)
    same(backend.set_window(X, values.T, 31, strides=(1, 5)), wanted)
    wanted[1, 2:, 1:4] += X[1, 2:, 1:4]
    for x in (X.copy(), np.asfortranarray(X)):
        backend.add_window(x, values, (1, 2, 1), out=x)
        same(x, wanted)


def test_an_output_may_overlap_its_source():
    for x in (X.copy(), np.asfortranarray(X)):
        backend.roll(x, 3, out=x)
        same(x, np.roll(X, 3))


def test_squares_cover_an_image_and_come_back():
    image = counting(5, 7, 2)
    squares = backend.win_part(image, 3)
    same(squares[1], image[:3, 3:6])
    same(squares[5], np.pad(image[3:, 6:], [(0, 1), (0, 2), (0, 0)]))
    same(backend.win_unpart(squares, 5, 7), image)


def test_arange():
    same(backend.arange(5), np.arange(5))
    same(backend.arange(9, -4, -3, "i32"), np.arange(9, -4, -3, np.int32))
    same(backend.arange(0, 1000, 0.25), np.arange(0, 1000, 0.25, np.float32))
    same(backend.arange(3, 1), np.arange(0))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: backend.concat([]), "one array or more"),
        (lambda: backend.concat([X, X.T]), "but for axis 0"),
        (lambda: backend.concat([X, X.astype(np.float16)]), "type f16"),
        (lambda: backend.tile(X, -1), "at least 0"),
        (lambda: backend.tile(X, 1.5), "integer"),
        (lambda: backend.pad(X, -1), "at least 0"),
        (lambda: backend.pad(X, [(1, 1), (1, 1)]), "one pair, or 3"),
        (lambda: backend.pad(X, 1, "edge"), "mode"),
        (lambda: backend.pad(X[:0], 1, "wrap"), "needs elements"),
        (lambda: backend.roll(X, (1, 2), (0, 1, 2)), "shift"),
        (lambda: backend.full_like(X.astype(np.int8), 300), "cannot hold"),
        (lambda: backend.full_like(X.astype(np.float16), 1e6), "cannot hold"),
        (lambda: backend.arange(0, 1, 0), "step must not be 0"),
        (lambda: backend.arange(0, 3, 0.5, "i32"), "integers"),
        (lambda: backend.set_window(X, X[0], (0, 0, 1)), "does not fit"),
        (lambda: backend.set_window(X, X[0], 41, strides=(5, 1)), "does not fit"),
        (lambda: backend.add_window(X, X[0], strides=(2, 1)), "overlap"),
        (lambda: backend.win_unpart(counting(3, 2, 2, 1), 4, 4), "cover 4 by 4"),
    ],
)
def test_bad_arguments_are_named(call, cause):
    with pytest.raises(backend.BackendError, match=cause):
        call()
