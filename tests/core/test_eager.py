"""Eager calls on awkward arrays and bad arguments."""

import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import backend

X = np.random.default_rng(1).normal(size=(32, 32)).astype(np.float32)
HEADS = X.reshape(1, 4, 8, 32)

OPS = {
    "soft_max": lambda x, **out: backend.soft_max(x, x, **out),
    "matmul": lambda x, **out: backend.matmul(x, x, **out),
    "mul_mat": lambda x, **out: backend.mul_mat(x, x, **out),
    "add": lambda x, **out: backend.add(x, x[0], **out),
    "scale": lambda x, **out: backend.scale(x, 2, 1, **out),
    "cast": backend.cast,
    "norm": backend.norm,
    "gelu": backend.gelu,
    "swiglu": lambda x, **out: backend.swiglu(x, x, **out),
    "rope": lambda x, out=None: backend.rope(x[None], [3], out=None if out is None else out[None])[
        0
    ],
    "attention": lambda x, out=None: backend.flash_attn_ext(
        *[x[None, None]] * 3, out=None if out is None else out[None, :, None]
    )[0, :, 0],
}


def unaligned(x):
    copy = np.ndarray(x.shape, x.dtype, np.zeros(x.nbytes + 1, np.uint8), 1)
    copy[...] = x
    return copy


LAYOUTS = {
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "fortran": np.asfortranarray,
    "stepped": lambda x: x.repeat(3, axis=1)[:, ::3],
    "unaligned": unaligned,
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()),
}


def expected(op, x):
    with backend.using("CPU"):
        return OPS[op](np.array(x, np.float32, order="C"))


@pytest.fixture(autouse=True)
def only_sim0():
    with backend.using("SIM0"):
        yield


@pytest.mark.parametrize("op", OPS)
def test_any_layout_in_and_out(op):
    right = expected(op, X)
    for name, lay_out in LAYOUTS.items():
        assert_allclose(OPS[op](lay_out(X)), right, atol=1e-4, err_msg=name)
        out = lay_out(np.zeros_like(X))
        OPS[op](X, out=out)
        assert_allclose(out, right, atol=1e-4, err_msg=name)


@pytest.mark.parametrize("op", OPS)
def test_repeated_read_only_and_mapped_inputs(op, tmp_path):
    X.tofile(tmp_path / "x")
    mapped = np.memmap(tmp_path / "x", np.float32, "r", shape=X.shape)
    for x in mapped, np.broadcast_to(X[0], X.shape), np.broadcast_to(X[:, :1], X.shape):
        assert_allclose(OPS[op](x), expected(op, x), atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("op", OPS)
def test_out_may_overlap_an_input(op):
    for pick in (lambda x, _: x), (lambda x, _: x.T), (lambda _, memory: memory[1:]):
        memory = np.vstack([X, X[:1]])
        x = memory[:-1]
        out = pick(x, memory)
        OPS[op](x, out=out)
        assert_allclose(out, expected(op, X), atol=1e-4)


def test_empty_arrays():
    assert backend.soft_max(X[:0]).shape == (0, 32)
    assert backend.rms_norm(X[:, :0]).shape == (32, 0)
    assert_array_equal(backend.matmul(X[:, :0], X[:0]), np.zeros_like(X))
    no_keys = backend.flash_attn_ext(HEADS, HEADS[:, :, :0], HEADS[:, :, :0])
    assert_array_equal(no_keys, np.zeros((1, 8, 4, 32)))
    assert backend.compile(backend.silu(backend.input("x", (0, 3)))).workspace_size == 0


def test_offsets_past_2_to_the_31(tmp_path):
    sparse = np.memmap(tmp_path / "sparse", np.float16, "w+", shape=(2, (1 << 31) + 64))
    x, out = sparse[:, :32], sparse[:, 32:64]
    x[...] = X[:2]
    assert_array_equal(backend.soft_max(x, out=out), backend.soft_max(x.copy()))
    assert_allclose(backend.mul_mat(x, X), backend.mul_mat(x.copy(), X), atol=1e-4)


def test_torch_tensors_share_their_memory():
    torch = pytest.importorskip("torch")
    x = torch.tensor(X, requires_grad=True)
    assert_array_equal(backend.soft_max(x.T), backend.soft_max(X.T))
    out = torch.zeros(32, 32, dtype=torch.bfloat16)
    assert backend.scale(x.bfloat16(), 2, out=out) is out
    assert torch.equal(out, x.bfloat16() * 2)
    with pytest.raises(ValueError, match="x is on meta"):
        backend.silu(x.to("meta"))


def test_inputs_are_not_copied():
    x, out = np.ones((2, 512, 1024), ml_dtypes.bfloat16)
    tracemalloc.start()
    backend.soft_max(x[::-1], out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 10


def test_large_results_are_aligned_and_recycled_only_when_dead():
    x = np.ones((600, 1024), np.float32)
    kept = backend.scale(x, 2)[5]
    address = backend.scale(x, 3).ctypes.data
    assert address % 64 == 0
    assert backend.scale(x, 4).ctypes.data == address
    assert (kept == 2).all()


@pytest.mark.parametrize("kind", ["f32", "f16", "q4_0", "q8_0"])
def test_packed_weights_give_the_same_product(kind, rng):
    w = backend.cast(rng.normal(size=(2, 70, 256)).astype(np.float32), kind)
    x = rng.normal(size=(2, 3, 256)).astype(np.float32)
    packed = backend.pack(w)
    assert_allclose(backend.mul_mat(packed, x), backend.mul_mat(w, x), atol=1e-3)
    with backend.using("CPU"):
        assert_array_equal(backend.mul_mat(packed, x), backend.mul_mat(w, x))


BAD_CALLS = [
    (lambda o: backend.soft_max(None, out=o), backend.MissingArgument, "x is missing"),
    (lambda o: backend.soft_max(X, max_bias=8, out=o), backend.MissingArgument, "needs a mask"),
    (lambda o: backend.soft_max(X.astype(int), out=o), TypeError, "x has type i64"),
    (lambda o: backend.soft_max("text", out=o), TypeError, "x must be an array of numbers"),
    (lambda o: backend.soft_max(X, "m", out=o), TypeError, "mask must be .*; it holds text$"),
    (lambda o: backend.silu(X.astype("c8"), out=o), TypeError, "it holds complex64$"),
    (lambda o: backend.soft_max(np.ma.array(X), out=o), TypeError, "x is a masked array"),
    (lambda o: backend.soft_max(X, X[:5], out=o), ValueError, r"mask has shape \(5, 32\)"),
    (lambda o: backend.soft_max(X, scale="2", out=o), TypeError, "scale is '2'"),
    (lambda o: backend.soft_max(X, scale=[2], out=o), TypeError, r"scale is \[2\]"),
    (lambda o: backend.soft_max(X, scale=np.nan, out=o), ValueError, "scale is nan"),
    (lambda o: backend.soft_max(X, sinks=X[0], out=o), ValueError, "sinks has shape"),
    (lambda o: backend.soft_max(X, out=o[:5]), ValueError, "out has shape"),
    (lambda o: backend.soft_max(X, out=o.view(np.int32)), TypeError, "out has type i32"),
    (lambda o: backend.soft_max(X, out=np.broadcast_to(o, o.shape)), ValueError, "read-only"),
    (lambda o: backend.soft_max(X, out=[o]), TypeError, "out is a list"),
    (lambda o: backend.add(X, X, out=(o, o.copy())), TypeError, "out is a tuple"),
    (
        lambda o: backend.silu(X, out=np.ndarray(o.shape, o.dtype, o, strides=(4, 4))),
        ValueError,
        "must not overlap",
    ),
    (lambda o: backend.add(X, X[:5], out=o), ValueError, "b has shape"),
    (lambda o: backend.add(X, 10**400, out=o), ValueError, "b is 1000"),
    (lambda o: backend.mul_mat(X[:, :5], X, out=o), ValueError, "x has shape"),
    (lambda o: backend.matmul(X, X.astype("f2"), out=o), TypeError, "b has type f16"),
    (lambda o: backend.matmul(X, X, out_dtype="f16"), TypeError, "out_dtype is f16"),
    (lambda o: backend.matmul(X, X, tile=([2, 3], [2, 2], [2, 2])), ValueError, "tile.m is"),
    (lambda o: backend.matmul(X, X, tile=16, out=o), TypeError, "tile is 16"),
    (lambda o: backend.flash_attn_ext(HEADS, HEADS[:, :3], HEADS), ValueError, "k has shape"),
    (lambda o: backend.rope(HEADS, range(4), n_dims=3), ValueError, "n_dims is 3"),
    (lambda o: backend.rms_norm(X, -1, out=o), ValueError, "eps is -1"),
    (lambda o: backend.quantize(X[:, :5], "q8_0"), ValueError, "multiple of 32"),
    (lambda o: backend.set_rows(o, X[:2], [0, 32]), IndexError, "32"),
    (lambda o: backend.mul_mat_id(HEADS[0], HEADS[0, :1, :1], [[4]]), IndexError, "4"),
    (lambda o: backend.gather(X[:, :0], [32]), IndexError, "32"),
    (lambda o: backend.scatter_max(X[:1], [0], dim_size=0), IndexError, "dim_size is 0"),
    (lambda o: backend.silu(np.ones((1,) * 9, np.float32)), ValueError, "at most 8"),
    (lambda o: backend.silu(np.broadcast_to(X, (1 << 40, 32, 32))), ValueError, r"2\^48"),
]


@pytest.mark.parametrize(("bad_call", "error", "words"), BAD_CALLS)
def test_a_bad_call_is_named_and_writes_nothing(bad_call, error, words):
    out = np.zeros_like(X)
    with pytest.raises(error, match=words) as raised:
        bad_call(out)
    assert raised.value.code == (161001 if error is backend.MissingArgument else 161002)
    assert not out.any()


def test_ops_that_python_runs_in_place_are_safe_in_c():
    from backend.devices.sim.extension import lib

    for op in backend.OPS.values():
        kernel = lib.sim_op_id(op.name.encode())
        assert kernel < 0 or not op.in_place or lib.sim_op_in_place(kernel), op.name


def test_another_view_of_out_is_not_copied():
    x = np.ones((2, 1 << 20), np.float32)
    tracemalloc.start()
    backend.scale(x[0], 3, out=x[0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x[0].nbytes / 2
    assert (x == [[3], [1]]).all()
