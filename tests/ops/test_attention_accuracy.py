"""What attention on SIM0 may lose, and how soon it can be stopped."""

import signal

import numpy as np
import pytest

import backend


def exact(q, k, v):
    k, v = (np.float64(x.dequantize() if isinstance(x, backend.Quantized) else x) for x in (k, v))
    logits = np.float64(q) @ k.mT * q.shape[-1] ** -0.5
    weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return (weights @ v / weights.sum(axis=-1, keepdims=True)).swapaxes(0, 1)


def stored(x, type):
    dtype = backend.dtype(type)
    return backend.quantize(x, type) if dtype.is_block else x.astype(dtype.numpy)


# Each changes normal data as real models do.
CHANGES = {
    "plain": lambda q, k, v: None,
    "flat": lambda q, k, v: q.__imul__(0.01),
    "sharp": lambda q, k, v: q.__imul__(8),
    "q_channel_20": lambda q, k, v: q[..., 5].__imul__(20),
    "q_channel_100": lambda q, k, v: q[..., 5].__imul__(100),
    "k_channel_20": lambda q, k, v: k[..., 5].__imul__(20),
    "k_channel_100": lambda q, k, v: k[..., 5].__imul__(100),
    "k_offset": lambda q, k, v: k[..., 5].__iadd__(100),
    "opposed": lambda q, k, v: (q[..., 5].__imul__(100), k[..., 5].__imul__(0.01)),
    "two_q_channels": lambda q, k, v: q[..., 5:7].__imul__(40),
    "small_q_large_k": lambda q, k, v: (q[..., 5].__imul__(0.01), k[..., 5].__imul__(100)),
    "small_values": lambda q, k, v: (q.__iadd__(1), k[:, ::9].fill(1), v[:, ::9].__imul__(1e-3)),
    "v_channel": lambda q, k, v: v[..., 5].__imul__(100),
    "v_offset": lambda q, k, v: v.__iadd__(3),
    "sink": lambda q, k, v: (q.__iadd__(1), k[:, 0].fill(1), v[:, 0].__imul__(0.01)),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(
    ("type", "width"), [("f16", 128), ("q4_0", 64), ("q8_0", 256), ("bf16", 73)]
)
def test_the_error_is_within_twice_f16_s_for_any_number_of_queries(rng, type, width, change):
    q, k, v = (rng.standard_normal((1, rows, width), np.float32) for rows in (100, 301, 301))
    CHANGES[change](q, k, v)
    k, v = stored(k, type), stored(v, type)
    expected = exact(q, k, v)
    allowed = 2 * np.linalg.norm(np.float16(exact(np.float16(q), k, v)) - expected)
    for step in 4, 10, 100:
        parts = [backend.flash_attn_ext(q[:, i : i + step], k, v) for i in range(0, 100, step)]
        assert np.linalg.norm(np.concatenate(parts) - expected) <= allowed


@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_a_16_bit_cache_keeps_f32_s_range(rng, size):
    q, k, v = (rng.standard_normal((1, 200, 64), np.float32) for _ in range(3))
    q, k, v = q / np.float32(size), stored(k * size, "bf16"), stored(v * size, "bf16")
    assert np.abs(backend.flash_attn_ext(q, k, v) - exact(q, k, v)).max() < 3e-4 * size


def test_hidden_keys_do_not_change_the_rounding_of_the_others(rng):
    q, k = rng.standard_normal((1, 128, 64), np.float32), np.float16(rng.normal(size=(1, 400, 64)))
    mask = np.arange(400) < 250
    before = backend.flash_attn_ext(q, k, k, mask)
    k[:, 250:] *= 1000
    assert np.array_equal(backend.flash_attn_ext(q, k, k, mask), before)


@pytest.mark.parametrize("queries", [1, 20])
def test_a_million_keys_keep_f32_s_accuracy(rng, queries):
    q = rng.standard_normal((1, queries, 8), np.float32)
    k, v = (np.broadcast_to(np.float32(x), (1, 2**20, 8)) for x in (np.ones(8), np.full(8, 0.3)))
    np.testing.assert_allclose(backend.flash_attn_ext(q, k, v), 0.3, rtol=2e-6)


@pytest.mark.parametrize("queries", [1, 512])
@pytest.mark.parametrize("masked", [False, True])
def test_ctrl_c_stops_attention_within_one_range_of_keys(queries, masked):
    """Each call would take many minutes."""
    q, keys = np.ones((1, queries, 128), np.float32), 2**40
    k = np.broadcast_to(np.ones(128, np.float16), (1, keys, 128))
    mask = np.broadcast_to(np.float16(0), (keys,)) if masked else None
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        with pytest.raises(KeyboardInterrupt):
            backend.flash_attn_ext(q, k, k, mask)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
