"""The rules on which peers disagree, bad arguments, and aclnn's two-phase call."""

import numpy as np
import pytest
from numpy import inf, nan

import backend


@pytest.fixture(autouse=True, params=["SIM0", "CPU", "ascend950"])
def device(request):
    is_profile = request.param.startswith("ascend")
    device = (
        backend.get("SIM0", profile=request.param) if is_profile else backend.get(request.param)
    )
    with backend.using(device):
        yield device


def f32(*values):
    return np.array(values, np.float32)


def i32(*values):
    return np.array(values, np.int32)


@pytest.mark.parametrize(
    ("row", "position"),
    [
        ([5, nan, 1], 1),
        ([inf, -nan, nan], 1),
        ([-inf] * 3, 0),
        ([-3, -1, -2], 1),
        ([1, 7, 7], 1),
        ([-0.0, 0.0], 0),
    ],
)
def test_the_first_maximum_or_nan_wins(row, position):
    assert backend.argmax(f32(*row)) == position


@pytest.mark.parametrize(
    ("src", "index", "initial", "values", "argmax"),
    [
        ([1, 3, 2, 4, 5, 6], [0, 1, 0, 1, 1, 3], None, [2, 5, 0, 6], [2, 4, 6, 5]),
        ([-0.1, -0.2, -0.3], [0, 1, 0], None, [-0.1, -0.2], [0, 1]),
        ([2, 2, 2], [0, 0, 0], None, [2], [0]),
        ([9, nan, nan], [0, 0, 0], None, [nan], [1]),
        ([-inf, -inf], [0, 0], None, [-inf], [0]),
        ([1, 2, 3], [0, 1, 2], [5, 2, 0, -7], [5, 2, 3, -7], [3, 1, 2, 3]),
    ],
)
def test_scatter_max_rules(src, index, initial, values, argmax):
    start = initial and f32(*initial)
    result = backend.scatter_max(f32(*src), i32(*index), initial=start)
    np.testing.assert_array_equal(result[0], f32(*values), strict=True)
    np.testing.assert_array_equal(result[1], i32(*argmax), strict=True)
    assert initial is None or start.tolist() == initial


def test_a_negative_gather_index_wraps():
    assert backend.gather(f32(1, 2, 3), i32(-1, -3, 1)).tolist() == [3, 1, 2]


X = np.ones((3, 4), np.float32)
LATE = np.append(np.zeros(99_999, np.int32), i32(3))  # the bad index comes after much good work
TILE = {"m": (2, 4), "k": (2, 4), "n": (2, 4)}


def tiled(out, **changes):
    backend.matmul(X.astype(out.dtype), X.T.astype(out.dtype), tile=TILE | changes, out=out)


@pytest.mark.parametrize(
    ("call", "shape", "dtype", "kind", "message"),
    [
        (lambda o: backend.argmax(X, 2, out=o), 3, "i8", IndexError, "axis is 2"),
        (lambda o: backend.argmax(X, -3, out=o), 3, "i8", ValueError, "axis is -3"),
        (lambda o: backend.argmax(X, 1.0, out=o), 3, "i8", TypeError, "axis is 1.0"),
        (lambda o: backend.argmax(X, 1, out=o), 3, "i2", TypeError, "out has type i16"),
        (lambda o: backend.argmax(X, 1, out=o), 4, "i8", ValueError, r"out has shape \(4,\)"),
        (lambda o: backend.argmax(X[:, :0], 1, out=o), 3, "i8", ValueError, "must not be empty"),
        (lambda o: backend.argmax(X > 0, 1, out=o), 3, "i8", TypeError, "x has type bool"),
        (lambda o: backend.gather(X, i32(0), 2, out=o), (1, 4), "f4", IndexError, "axis is 2"),
        (lambda o: backend.gather(X, LATE, out=o), (10**5, 4), "f4", IndexError, "index holds 3"),
        (lambda o: backend.gather(X, i32(0, -4), out=o), (2, 4), "f4", IndexError, "holds -4"),
        (lambda o: backend.gather(X, [2**32], out=o), (1, 4), "f4", IndexError, "holds 4294967296"),
        (lambda o: backend.gather(X, f32(0), out=o), (1, 4), "f4", TypeError, "index has type f32"),
        (lambda o: backend.gather(X, [0], tile=(0, 1), out=o), (1, 4), "f4", ValueError, "tile is"),
        (lambda o: backend.gather(X, [0], view=(2,), out=o), (1, 4), "f4", ValueError, "view is"),
        (lambda o: backend.get_rows(X, LATE, out=o), (10**5, 4), "f4", IndexError, "index holds 3"),
        (lambda o: backend.get_rows(X, i32(0, -1), out=o), (2, 4), "f4", IndexError, "holds -1"),
        (lambda o: tiled(o, m=(0, 4)), (3, 3), "f4", ValueError, "tile.m .* positive"),
        (lambda o: tiled(o, k=(2, 4, 5)), (3, 3), "f4", ValueError, "tile.k .* must divide"),
        (lambda o: tiled(o, n=(2,)), (3, 3), "f4", ValueError, "tile.n .* 2 sizes"),
        (lambda o: tiled(o, split_k=True), (3, 3), "f2", ValueError, "tile.split_k"),
    ],
)
def test_a_bad_argument_is_named_and_nothing_is_written(call, shape, dtype, kind, message):
    out = np.full(shape, 77, dtype)
    with pytest.raises(kind, match=message) as caught:
        call(out)
    assert caught.value.code == 161002
    assert (out == 77).all()


@pytest.mark.parametrize("bad", [3, -1])
def test_a_bad_scatter_index_leaves_both_outputs(bad):
    out = np.full((3, 2), 77, np.float32), np.full((3, 2), 77, np.int32)
    index = np.append(LATE[:-1], i32(bad))
    with pytest.raises(IndexError, match=f"index holds {bad}"):
        backend.scatter_max(np.ones((len(index), 2), np.float32), index, dim_size=3, out=out)
    assert all((each == 77).all() for each in out)


def test_scatter_max_of_no_elements():
    values, argmax = backend.scatter_max(f32(), i32(), dim_size=2)
    assert values.tolist() == argmax.tolist() == [0, 0]
    assert backend.scatter_max(np.ones((1, 0), np.float32), i32(1))[0].shape == (2, 0)


def test_phase_one_checks_the_arguments():
    with pytest.raises(backend.MissingArgument, match="x is missing") as caught:
        backend.argmax(None, 0)
    assert caught.value.code == 161001
    with pytest.raises(backend.InvalidAxis, match="axis is 2") as caught:
        backend.argmax(backend.input("x", (3, 4)), 2)
    assert caught.value.code == 161002


def test_an_empty_output_is_a_success_with_no_workspace(device):
    plan = backend.compile(backend.argmax(backend.input("x", (0, 5)), 1), [device])
    assert plan.workspace_size == 0
    assert plan.run(x=np.empty((0, 5), np.float32), workspace=bytearray()).shape == (0,)


def test_phase_two_runs_in_the_callers_workspace(device, rng):
    x = rng.standard_normal((2, 500_000), np.float32)
    sim = backend.get("SIM0", threads=4, profile=getattr(device, "profile", None))
    plan = backend.compile(backend.argmax(backend.input("x", x.shape), 1), [sim])
    memory = np.full(plan.workspace_size + 2, 0xA5, np.uint8)
    np.testing.assert_array_equal(plan.run(x=x, workspace=memory[1:-1]), x.argmax(1))
    assert memory[0] == memory[-1] == 0xA5
    assert (memory != 0xA5).any()
    with pytest.raises(ValueError, match=f"workspace has {plan.workspace_size - 1} bytes"):
        plan.run(x=x, workspace=memory[3:])


def test_split_k_adds_its_pieces_in_order(device, rng):
    a, b = rng.standard_normal((20, 200), np.float32), rng.standard_normal((200, 40), np.float32)
    tile = backend.CubeTile((16, 16), (16, 96, 48), (32, 32))
    with backend.using(backend.get("SIM0", profile=getattr(device, "profile", None))):
        parts = [
            backend.matmul(a[:, k : k + 48], b[k : k + 48], tile=tile) for k in range(0, 200, 48)
        ]
        split = backend.matmul(a, b, tile=tile._replace(split_k=True))
    np.testing.assert_array_equal(split, sum(parts))
