"""Matrix products: their references, their limits and their bound."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import backend
from testops.case import parse
from testops.cases.products.bound import product_bound
from testops.check import check
from testops.data.blocks import constant_blocks, random_blocks


@pytest.fixture(params=["CPU", "SIM0"])
def pinned(request):
    with backend.using(request.param):
        yield


def test_out_prod_is_a_sum_of_outer_products(pinned, rng):
    a, b = random_blocks(rng, "q4_0", (2, 3, 64)), rng.normal(size=(4, 3, 5)).astype(np.float32)
    expected = np.einsum("hkm,hkn->hnm", np.repeat(a.dequantize(), 2, axis=0), b, dtype=float)
    assert_allclose(backend.out_prod(a, b), expected, atol=1e-5)


@pytest.mark.parametrize("size", [1, 4, 64])
def test_hadamard_follows_the_parity_of_common_bits(pinned, size):
    signs = [[(-1) ** (i & j).bit_count() for i in range(size)] for j in range(size)]
    assert_allclose(backend.hadamard(np.eye(size, dtype=np.float32)) * size**0.5, signs, 1e-6)
    with pytest.raises(backend.InvalidValue, match="power of two"):
        backend.hadamard(np.ones(3 * size, np.float32))


def test_an_int8_sum_is_exact_or_refused(pinned):
    a = np.full((1, 131_072), -128, np.int8)
    assert backend.matmul(a[:, 1:], a[0, 1:]).tolist() == [128 * 128 * 131_071]
    for call in (lambda: backend.matmul(a, a.T), lambda: backend.mul_mat(a, a)):
        with pytest.raises(backend.InvalidValue, match="at most 131,071"):
            call()


@pytest.mark.parametrize(
    ("m", "n", "transposed", "tile"),
    [
        (1, 1, False, None),
        (17, 30, False, None),
        (256, 1, True, None),
        (16, 5, True, None),
        (2, 2, False, [(1, 1), (4, 4), (1, 1)]),
    ],
)
def test_a_long_sum_keeps_its_accuracy(m, n, transposed, tile):
    k = 2**18 if tile else 2**23 // max(m, n) * (4 if transposed else 1)
    row = np.full(k + m, 0.1, np.float32)
    steps = (4, 4) if transposed else (0, 4)
    b = np.lib.stride_tricks.as_strided(row, (m, k), steps).T
    with backend.using("SIM0"):
        result = backend.matmul(np.broadcast_to(np.float32(1), (n, k)), b, tile=tile)
    assert_allclose(result, 0.1 * k, 2e-5)


@pytest.mark.parametrize("type", ["q8_0", "q4_K", "iq2_s"])
def test_a_long_row_of_blocks_keeps_its_accuracy(type):
    k = 2**23
    w = constant_blocks(type, (1, k), 0.1)
    exact = w[:, :256].dequantize().sum(dtype=float) * (k // 256) * 0.7
    with backend.using("SIM0"):
        assert_allclose(backend.mul_mat(w, np.full((2, k), 0.7, np.float32)), exact, 2e-5)


def test_our_bound_does_not_grow_with_the_length_of_a_sum():
    ones = np.ones((1, 2**20), np.float32)
    assert product_bound(ones, ones, np.full((1, 1), 2.0**20), ("f32", "f32"), True) < 4e-5 * 2**20


@pytest.mark.parametrize("size", [1e-25, 1e25])
def test_the_bound_follows_the_size_of_the_weights_at_any_rank(rng, size):
    w, x = rng.random((2, 1, 1, 3, 8), np.float32), rng.random((4, 2, 3, 5, 8), np.float32)
    whole = np.repeat(w, 2, axis=0)
    plain = product_bound(whole, x, x @ whole.mT, ("f32", "f32"), True)
    scaled = product_bound(w * np.float32(size), x, x @ whole.mT * size, ("f32", "f32"), True)
    assert_allclose(scaled, plain * size, 1e-4)


@pytest.mark.parametrize(
    "text",
    [
        "MUL_MAT(type_a=q6_K,m=4608,n=1,k=4096)",
        "MUL_MAT_ID(type_a=q4_K,n_mats=64,n_used=2,m=768,n=1,k=2048)",
    ],
)
def test_large_weights_are_judged_near_their_stored_size(text, monkeypatch):
    monkeypatch.setattr("backend.ops.values.CHUNK", 2**17)
    case, device = parse(text), backend.get("SIM0")
    tracemalloc.start()
    try:
        assert check(case, device).status.name == "OK"
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2.5 * case.record.inputs(case)["w"].nbytes


def test_the_layers_of_real_models_are_not_too_large():
    assert parse("MUL_MAT(type_a=q6_K,m=151936,n=1,k=4096)").m == 151936
    assert parse("MUL_MAT_ID(type_a=q4_K,n_mats=256,n_used=8,m=2048,n=1,k=7168)").n_mats == 256


def test_old_parameters_keep_their_meaning():
    assert parse("MUL_MAT(m=4,n=2,k=16,v=1)").k_v == 32
    assert parse("MUL_MAT(m=4,n=2,k=16,v=0)").k_v == 0
    assert parse("CPY(ne=[2,3,4,5],permute=[0,2,1,3])").permute_src == (0, 2, 1, 3)


def test_a_long_hadamard_needs_no_matrix_of_its_size(pinned, rng):
    expected = x = rng.normal(size=(2, 1 << 14)).astype(np.float32)
    for level in range(14):
        first, second = expected.reshape(-1, 2, 1 << level).astype(float).swapaxes(0, 1)
        expected = np.stack([first + second, first - second], 1).reshape(x.shape)
    tracemalloc.start()
    y = backend.hadamard(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 32 << 20
    assert_allclose(y, expected / 128, atol=1e-5)
    assert_allclose(
        backend.hadamard(y[:, ::-1], out=y[:, ::-1]),
        backend.hadamard(expected[:, ::-1].astype(np.float32) / 128),
        atol=1e-5,
    )
