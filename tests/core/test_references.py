"""The float64 references, against closed forms and against PyTorch."""

import math

import gguf
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import backend

INF, NAN = math.inf, math.nan


def f32(values):
    return np.array(values, np.float32)


def exact(function, first, *arguments, **keywords):
    """The unrounded reference of the node that a call makes."""
    node = function(backend.constant(first), *arguments, **keywords)
    if node.op == "VIEW":
        return exact_node(node.sources[0]).reshape(node.shape)
    return exact_node(node)


def exact_node(node):
    inputs = [x and backend.compile(x, "CPU").run() for x in node.sources]
    return backend.reference(node, inputs)[0]


@pytest.fixture(params=["CPU", "SIM0"])
def pinned(request):
    """The rules that peers disagree on hold for both backends."""
    with backend.using(request.param):
        yield


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def draw(rng):
    return lambda *shape: rng.normal(size=shape).astype(np.float32)


@pytest.mark.usefixtures("pinned")
class TestClosedForms:
    def test_soft_max_of_logarithms_gives_shares(self):
        assert_allclose(backend.soft_max(np.log(f32([1, 3, 4]))), [1 / 8, 3 / 8, 1 / 2], 1e-6)

    def test_masked_row_is_zeros_and_nan_takes_its_row(self):
        x, mask = f32([[1, 2], [NAN, 0], [0, 0]]), f32([[-INF, -INF], [0, 0], [0, -INF]])
        assert_array_equal(backend.soft_max(x, mask), [[0, 0], [NAN, NAN], [1, 0]])

    def test_mask_broadcasts_by_modulo_and_true_keeps(self):
        mask = np.array([[[True, False]], [[False, True]]])
        result = backend.soft_max(np.zeros((4, 3, 2), np.float32), mask)
        assert_array_equal(result[:, 2], [[1, 0], [0, 1], [1, 0], [0, 1]])

    def test_alibi_slopes_past_a_power_of_two(self):
        result = backend.soft_max(np.zeros((3, 1, 2), np.float32), f32([[16, 0]]), max_bias=8)
        slopes = np.log(result[:, 0, 0] / result[:, 0, 1]) / 16
        assert_allclose(slopes, [1 / 16, 1 / 256, 1 / 4], 1e-4)

    def test_sink_is_unscaled_and_only_in_the_denominator(self):
        result = backend.soft_max(f32([0]), scale=5, sinks=f32([math.log(3)]))
        assert_allclose(result, [0.25], 1e-6)

    def test_masked_key_has_no_effect_and_masked_row_is_zeros(self):
        q, kv = np.ones((1, 1, 3, 1), np.float32), f32([2, NAN]).reshape(1, 1, 2, 1)
        mask = f32([[0, -INF], [-INF, -INF], [0, 0]])
        assert_array_equal(backend.flash_attn_ext(q, kv, kv, mask).ravel(), [2, 0, NAN])

    def test_causal_aligns_the_last_query_with_the_last_key(self):
        v = f32([2, 4]).reshape(1, 1, 2, 1)
        result = backend.flash_attn_ext(np.zeros((1, 1, 3, 1), np.float32), v, v, causal=True)
        assert_allclose(result.ravel(), [0, 2, 3], 1e-6)

    def test_keys_broadcast_by_division(self):
        v = f32([1, 2]).reshape(1, 2, 1, 1)
        result = backend.flash_attn_ext(np.zeros((1, 4, 1, 1), np.float32), v, v)
        assert_allclose(result.ravel(), [1, 1, 2, 2], 1e-6)

    def test_softcap_and_sink(self):
        one = np.ones((1, 1, 1, 1), np.float32)
        result = backend.flash_attn_ext(one * 1000, one, one, logit_softcap=2, sinks=f32([2]))
        assert_allclose(result.ravel(), [0.5], 1e-5)

    def test_weights_broadcast_by_division(self):
        result = backend.mul_mat(f32([1, 2]).reshape(2, 1, 1), np.ones((4, 1, 1), np.float32))
        assert_array_equal(result.ravel(), [1, 1, 2, 2])

    def test_int8_is_exact_at_the_extremes(self):
        a = np.full((1, 1000), -128, np.int8)
        assert backend.matmul(a, a.T).tolist() == [[128 * 128 * 1000]]

    def test_half_output_is_rounded_once(self):
        a = np.ones((1, 4096), np.float16)
        assert backend.matmul(a, a.T).tolist() == [[4096]]

    def test_experts_are_chosen_by_id(self):
        w, ids = f32([1, 10, 100]).reshape(3, 1, 1), np.array([[2, 0], [1, 2]], np.int32)
        result = backend.mul_mat_id(w, f32([1, 2]).reshape(2, 1, 1), ids)
        assert result[..., 0].tolist() == [[100, 1], [20, 200]]

    def test_second_operand_repeats_and_first_broadcasts(self):
        assert backend.sub(f32([5, 5, 5, 5]), f32([1, 2])).tolist() == [4, 3, 4, 3]
        assert backend.div(6, f32([[2], [3]])).tolist() == [[3], [2]]
        assert backend.scale(f32([1, 2]), 3, 1).tolist() == [4, 7]

    def test_set_rows_keeps_the_rest(self):
        x = np.full((2, 3, 1), 9, np.float16)
        assert backend.set_rows(x, f32([[[1], [2]], [[3], [4]]]), [2, 0]) is x
        assert x[..., 0].tolist() == [[2, 9, 1], [4, 9, 3]]

    @pytest.mark.parametrize(("neox", "order"), [(False, [0, 1, 2, 3]), (True, [0, 2, 1, 3])])
    def test_rope_turns_each_pair_by_its_frequency(self, neox, order):
        x = np.full((1, 1, 6), 7, np.float32)
        x[0, 0, order] = [1, 0, 1, 0]
        result = backend.rope(x, [3], n_dims=4, neox=neox, freq_base=100, freq_factors=[1.0, 2.0])
        turned = [math.cos(3), math.sin(3), math.cos(0.15), math.sin(0.15)]
        assert_allclose(result[0, 0, [*order, 4, 5]], [*turned, 7, 7], 1e-5)

    def test_yarn_stretches_only_the_slow_pairs(self):
        x = f32([1, 0] * 32).reshape(1, 1, 64)
        result = backend.rope(x, [1], n_ctx_orig=4096, freq_scale=0.25, ext_factor=1).reshape(32, 2)
        stretch = np.arctan2(result[:, 1], result[:, 0]) * 1e4 ** (np.arange(32) / 32)
        # Pair 10.5 turns 32 times in 4,096 positions, and pair 22.5 once.
        assert_allclose(stretch, np.interp(np.arange(32), [10, 23], [1, 0.25]), 1e-4)
        assert_allclose(np.hypot(*result.T), 1 + 0.1 * math.log(4), 1e-5)

    @pytest.mark.parametrize("kind", ["q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "iq4_nl", "mxfp4"])
    def test_quantizing_keeps_values_close(self, kind, draw):
        x = draw(4, 64) * f32([[0], [1], [1], [1]])
        blocks = backend.quantize(x, kind)
        assert np.square(blocks.dequantize() - x).sum() < 0.02 * np.square(x).sum()
        assert_array_equal(backend.cast(blocks, "f32"), blocks.dequantize())


def test_soft_max_matches_torch(torch, draw):
    x, mask = draw(2, 4, 3, 9), draw(1, 2, 5, 9)
    logits = torch.tensor(x).double() * 0.3 + torch.tensor(mask).repeat(2, 2, 1, 1)[:, :, :3]
    assert_allclose(exact(backend.soft_max, x, mask, scale=0.3), logits.softmax(-1), 1e-12)


@pytest.mark.parametrize("causal", [False, True])
def test_attention_matches_torch(torch, draw, causal, monkeypatch):
    monkeypatch.setattr("backend.ops.values.CHUNK", 50)
    q, k, v, mask = draw(2, 6, 7, 8), draw(2, 2, 7, 8), draw(2, 2, 7, 5), draw(7, 7)
    expected = torch.nn.functional.scaled_dot_product_attention(
        *(torch.tensor(each).double() for each in (q, k, v)),
        attn_mask=None if causal else torch.tensor(mask).double(),
        is_causal=causal,
        enable_gqa=True,
    )
    result = exact(backend.flash_attn_ext, q, k, v, None if causal else mask, causal=causal)
    assert_allclose(result, expected.transpose(1, 2), atol=1e-12)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((3, 4), (4, 5)),
        ((4,), (2, 4, 5)),
        ((2, 3, 4), (4,)),
        ((4,), (4,)),
        ((2, 1, 3, 4), (5, 4, 2)),
        ((3, 0), (0, 2)),
    ],
)
def test_matmul_matches_torch(torch, draw, left, right, monkeypatch):
    monkeypatch.setattr("backend.ops.values.CHUNK", 8)
    a, b = draw(*left), draw(*right)
    expected = (torch.tensor(a).double() @ torch.tensor(b).double()).numpy()
    assert_allclose(exact(backend.matmul, a, b), expected, atol=1e-12, strict=True)


def test_norms_and_activations_match_torch(torch, draw):
    x = draw(3, 10) * 3
    t, functional = torch.tensor(x).double(), torch.nn.functional
    gelu = functional.gelu(t, approximate="tanh")
    pairs = [
        (exact(backend.rms_norm, x, 0.1), functional.rms_norm(t, (10,), eps=0.1)),
        (exact(backend.norm, x, 0.1), functional.layer_norm(t, (10,), eps=0.1)),
        (exact(backend.silu, x), functional.silu(t)),
        (exact(backend.gelu, x), gelu),
        (exact(backend.swiglu, x), functional.silu(t[:, :5]) * t[:, 5:]),
        (exact(backend.geglu, x, swapped=True), gelu[:, 5:] * t[:, :5]),
    ]
    for result, expected in pairs:
        assert_allclose(result, expected, atol=1e-12)


def test_block_weights_multiply_as_their_values(draw):
    with backend.using("CPU"):
        w, x = backend.quantize(draw(2, 3, 64), "q4_0"), draw(4, 5, 64)
    expected = x.astype(np.float64) @ np.repeat(w.dequantize(), 2, axis=0).mT
    assert_allclose(exact(backend.mul_mat, w, x), expected, atol=1e-12)


def test_copying_blocks_keeps_their_bytes(rng):
    blocks = backend.Quantized(rng.integers(0, 256, (3, 144), np.uint8), "q4_K")
    assert_array_equal(backend.cast(blocks[::-1]).raw, blocks.raw[::-1])


def test_an_expert_of_minus_one_gives_zeros(pinned):
    w, x = np.ones((2, 3, 8), np.float32), np.ones((2, 1, 8), np.float32)
    out = np.full((2, 2, 6), NAN, np.float32)[..., ::2]
    backend.mul_mat_id(w, x, [[-1, 1], [0, -1]], out=out)
    assert_array_equal(out, np.repeat([[[0], [8]], [[8], [0]]], 3, axis=2))
    with pytest.raises(IndexError, match="-2"):
        backend.mul_mat_id(w, x, [[-2, 1], [0, 0]])


@pytest.mark.parametrize("kind", ["q4_0", "q4_1", "q5_0", "q5_1", "q8_0"])
def test_sim0_quantizes_to_the_same_bytes_as_gguf(rng, kind):
    x = rng.normal(size=(64, 256)).astype(np.float32)
    expected = gguf.quantize(x, gguf.GGMLQuantizationType[kind.upper()])
    assert_array_equal(backend.quantize(x, kind).raw, expected)


def test_the_rope_variants_that_only_the_plugin_asks_for(rng):
    def run(x, extra, **params):
        node = backend.rope(backend.constant(x), [7], **params)
        node.params.update(extra)
        return backend.compile(node, "SIM0").run()

    x = rng.random((1, 2, 24), np.float32)
    expected = x.copy()
    expected[..., 4:12] = backend.rope(x[..., 4:12], [7], neox=True)
    assert_array_equal(run(x, {"offset": 4}, n_dims=8, neox=True), expected)

    # Pair i turns at 2^-i, so these bounds put the ramp from pair 0.5 to pair 2.5.
    turns = [1000 / (2 * math.pi) * 2**-pair for pair in (0.5, 2.5)]
    yarn = {"ext_factor": 1, "n_ctx_orig": 1000, "beta_fast": turns[0], "beta_slow": turns[1]}
    y = run(f32([[[1, 0] * 4]]), {"exact_ramp": 1}, freq_base=16, freq_scale=0.5, **yarn)
    angles = 7 * 0.5 ** np.arange(4) * [1, 0.875, 0.625, 0.5]
    assert_allclose(y[0, 0, 1::2], np.sin(angles) * (1 + 0.1 * math.log(2)), atol=1e-5)
