"""The attention family: references against PyTorch or a closed form, arguments and extents."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import backend
from testops.case import parse
from testops.judging.tolerance import tolerance_of
from testops.judging.trial import Trial

both = pytest.mark.parametrize("device", ["SIM0", "CPU"], indirect=True)


@pytest.fixture
def device(request):
    with backend.using(request.param):
        yield request.param


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def normal(rng, *shape):
    return rng.standard_normal(shape, np.float32)


def sdpa(torch, *arrays, **options):
    tensors = (x if torch.is_tensor(x) else torch.from_numpy(x) for x in arrays)
    attend = torch.nn.functional.scaled_dot_product_attention
    return attend(*tensors, enable_gqa=True, **options).transpose(-3, -2)


@both
@pytest.mark.parametrize("mask_shape", [(5, 1), (4, 1, 1), (1, 7), (4, 5, 7)])
def test_rank_three_and_the_masks_that_pytorch_broadcasts(device, torch, rng, mask_shape):
    q, k, v = normal(rng, 4, 5, 8), normal(rng, 2, 7, 8), normal(rng, 2, 7, 3)
    mask, out = normal(rng, *mask_shape), np.empty((5, 4, 3), np.float32)
    assert_allclose(backend.flash_attn_ext(q, k, v, mask), sdpa(torch, q, k, v, mask), atol=1e-5)
    backend.flash_attn_ext(q, k, v, mask, out=out)
    assert_allclose(out, sdpa(torch, q, k, v, mask), atol=1e-5)


@both
def test_a_mask_of_one_column_hides_whole_queries(device, rng):
    q, k = normal(rng, 1, 1, 2, 8), normal(rng, 1, 1, 300, 8)
    y = backend.flash_attn_ext(q, k, k, np.array([[True], [False]]))
    assert_allclose(y[0, 0], backend.flash_attn_ext(q, k, k)[0, 0], atol=1e-6)
    assert not y[0, 1].any()


@both
def test_a_list_of_rows_is_attention_over_those_rows(device, torch, rng):
    q, k, v = normal(rng, 2, 4, 3, 8), normal(rng, 2, 9, 8), normal(rng, 2, 9, 8)
    rows = np.array([[8, -1, 2, 2], [3, 4, 5, -5]], np.int32)
    k[:, 0] = v[:, 0] = np.nan
    y = backend.flash_attn_ext(q, k, v, rows=rows)
    for batch, used in enumerate(row[row >= 0] for row in rows):
        assert_allclose(y[batch], sdpa(torch, q[batch], k[:, used], v[:, used]), atol=1e-5)
    with pytest.raises(IndexError, match="9"):
        backend.flash_attn_ext(q, k, v, rows=rows + 1)


@pytest.mark.parametrize("causal", [False, True])
def test_attention_s_gradients_are_autograd_s(torch, rng, causal):
    q, k, v = normal(rng, 2, 4, 6, 8), normal(rng, 2, 2, 6, 8), normal(rng, 2, 2, 6, 5)
    grad, leaves = normal(rng, 2, 6, 4, 5), [torch.tensor(x, requires_grad=True) for x in (q, k, v)]
    sdpa(torch, *leaves, is_causal=causal).backward(torch.from_numpy(grad))
    for ours, leaf in zip(
        backend.flash_attn_back(q, k, v, grad, causal=causal), leaves, strict=True
    ):
        assert_allclose(ours, leaf.grad, atol=1e-5)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("hs=64,nh=32,kv=512,nb=1,mask=1,type_KV=q8_0", {"hsk": 64, "hsv": 64, "type_V": "q8_0"}),
        ("hs=80,nh=4,nr=4,kv=512,nb=3", {"nr23": (4, 1)}),
        ("hs=64,nh=4,gqa=2,n_cells=3000,kv=768,nb=1,n_slices=4,type_KV=f16", {"nr23": (2, 4)}),
    ],
)
def test_upstream_s_other_spellings(text, expected):
    assert expected.items() <= parse(f"FLASH_ATTN_EXT({text})").params.items()


@both
@pytest.mark.parametrize(
    ("options", "axes", "exponents"),
    [
        ({"sections": (2, 1, 1, 0)}, [0, 0, 1, 2, 0, 0, 1, 2], np.arange(8) / 8),
        (
            {"sections": (4, 2, 1, 1), "interleaved": True},
            [0, 1, 2, 0, 1, 3, 0, 3],
            np.arange(8) / 8,
        ),
        ({"sections": [4, 4, 0, 0], "vision": True}, [0] * 4 + [1] * 4, np.arange(8) % 4 / 4),
    ],
)
def test_each_pair_follows_its_section_s_position(device, rng, options, axes, exponents):
    x, positions = normal(rng, 3, 2, 16), rng.integers(-500, 500, (4, 3))
    angles = positions[axes].T[:, None] / 10000**exponents
    turned = (x[..., :8] + 1j * x[..., 8:]) * np.exp(1j * angles)
    y = backend.rope(x, positions, **options)
    assert_allclose(y, np.concatenate([turned.real, turned.imag], -1), atol=1e-5)
    assert_allclose(backend.rope_back(y, positions, **options), x, atol=1e-5)


@both
def test_an_offset_moves_the_turned_part(device, rng):
    x, positions = normal(rng, 3, 2, 16), np.array([5, -7, 900])
    expected = x.copy()
    expected[..., 4:10] = backend.rope(x[..., 4:10], positions, neox=True)
    backend.rope(x, positions, n_dims=6, offset=4, neox=True, out=x)
    assert_allclose(x, expected, atol=1e-6)


@both
def test_yarn_s_ramp_without_truncation(device):
    pair = np.arange(32)
    low, high = (32 * np.log(4096 / (2 * np.pi * turns)) / np.log(10000) for turns in (32, 1))
    stretch = 1 - 0.75 * np.clip((pair - low) / (high - low), 0, 1)
    x = np.tile(np.float32([1, 0]), (1, 1, 32))
    options = {"freq_scale": 0.25, "ext_factor": 1, "n_ctx_orig": 4096, "truncate": False}
    y = backend.rope(x, np.array([100]), **options)[0, 0]
    expected = (1 + 0.1 * np.log(4)) * np.exp(100j * stretch / 10000 ** (pair / 32))
    assert_allclose(y.view(np.complex64), expected, atol=1e-5)


@both
def test_the_indexer_sums_rectified_products(device, rng):
    q, k, weights = normal(rng, 2, 3, 4, 8), normal(rng, 2, 5, 1, 8), normal(rng, 2, 1, 3, 4)
    mask = np.float16(np.triu(np.full((1, 1, 3, 5), -np.inf), 2) + 0.5)
    products = np.einsum("bthd,bnd->bthn", q, k[:, :, 0]).clip(0)
    expected = np.einsum("bth,bthn->btn", weights[:, 0], products)[:, None] + mask
    k[:, 4] = np.nan  # which no token sees
    assert_allclose(backend.lightning_indexer(q, k, weights, mask), expected, atol=1e-5)


@both
def test_top_k_mask_keeps_live_picks_and_extra_cells(device):
    mask, hidden = np.arange(6, dtype=np.float32), -np.inf
    picks, blocks = np.int32([[0, 2, 3], [1, -1, 1]]), np.int32([[0, 1], [2, 9], [4, 5]])
    score, extra = np.float32([[0, 0, hidden], [0, 0, 0]]), np.int32([[5], [-1]])
    y = backend.top_k_mask(mask, picks, score, blocks, extra)
    assert_array_equal(y, np.where([[1, 1, 0, 0, 0, 1], [0, 0, 1, 0, 0, 0]], mask, hidden))
    y = backend.top_k_mask(mask, picks)
    assert_array_equal(y, np.where([[1, 0, 1, 1, 0, 0], [0, 1, 0, 0, 0, 0]], mask, hidden))


@both
def test_the_diagonal_masks_are_tril_through_any_strides(device, rng):
    x, out = normal(rng, 2, 6, 4).mT, np.empty((2, 6, 4), np.float32).mT
    assert_array_equal(backend.diag_mask_zero(x, 1, out=out), np.tril(x, 1))
    assert_array_equal(backend.diag_mask_inf(x, 1), np.where(np.tril(x, 1), x, -np.inf))


@both
def test_positions_that_are_not_rotary(device, rng):
    expected = [[np.cos(3), np.cos(0.3), np.sin(3), np.sin(0.3), 0]]
    assert_allclose(backend.timestep_embedding(np.float32([3]), 5, 100), expected, atol=1e-6)
    table = np.arange(5, dtype=np.float16)[:, None]
    assert_array_equal(backend.get_rel_pos(table)[..., 0], [[2, 1, 0], [3, 2, 1], [4, 3, 2]])
    pw, ph = np.float32([[[[1, 2]]]]), np.float32([[[[10, 20]]]])
    y = backend.add_rel_pos(np.float32([[[100, 200, 300, 400]]]), pw, ph)
    assert_array_equal(y, [[[111, 212, 321, 422]]])


@pytest.mark.parametrize("name", ["SIM0", "CPU"])
def test_tokens_and_keys_may_be_extents(name, rng):
    def layer(x, positions, cache, rows):
        q = backend.rope(x, positions, sections=(2, 1, 1, 0), interleaved=True)
        return backend.flash_attn_ext(q.swapaxes(0, 1), cache, cache, rows=rows, causal=True)

    tokens, keys, cache = (
        backend.extent("tokens", 9),
        backend.extent("keys", 9),
        normal(rng, 1, 20, 8),
    )
    x = backend.input("x", (tokens, 2, 8), "f32")
    positions, rows = backend.input("p", (4, tokens), "i32"), backend.input("r", (keys,), "i32")
    plan = backend.compile(layer(x, positions, cache, rows), name)
    x, p, r = (
        normal(rng, 3, 2, 8),
        rng.integers(99, size=(4, 3), dtype="i4"),
        np.int32([7, 1, 19, 4]),
    )
    assert_allclose(plan.run(x=x, p=p, r=r), layer(x, p, cache, r), atol=1e-5)


X, FOUR = np.zeros((3, 2, 16), np.float32), np.zeros((4, 3), np.int32)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: backend.rope(X, FOUR), r"must be \(3,\)"),
        (lambda: backend.rope(X, FOUR[0], sections=(1, 1, 1, 1)), r"must be \(4, 3\)"),
        (lambda: backend.rope(X, FOUR, sections=(1, 1, 1)), "4 counts"),
        (lambda: backend.rope(X, FOUR[0], interleaved=True), "sections is None"),
        (lambda: backend.rope(X, FOUR, sections=(0, 4, 0, 0), vision=True), "come last"),
        (lambda: backend.rope(X, FOUR, sections=(2, 2, 0, 0), vision=True, n_dims=4), "8 and 0"),
        (lambda: backend.rope(X, FOUR[0], n_dims=8, offset=10), "at most 6"),
        (lambda: backend.flash_attn_ext(X, X, X, rows=FOUR), "one list"),
        (lambda: backend.diag_mask_inf(X, -1), "n_past"),
        (lambda: backend.get_rel_pos(X[0]), "odd number"),
        (lambda: backend.top_k_mask(X[0], FOUR[:3]), "must divide"),
    ],
)
def test_refusals_name_their_cause(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()


def test_a_late_position_is_as_exact_as_an_early_one():
    x, positions = np.ones((1, 1, 1, 64), np.float32), np.int32([1_000_000])
    turned = (1 + 1j) * np.exp(1j * 1e6 * 1e4 ** (-np.arange(32) / 32))
    assert_allclose(backend.rope(x, positions).ravel(), turned.view(np.float64), 0, 1e-6)
    node = backend.rope(backend.constant(x), positions)
    trial = Trial(node, {"x": x, "positions": positions}, strict=True)
    assert tolerance_of("ROPE").bound(trial).max() < 4e-6
