"""Fused nodes give the very bits that they give one by one, wherever their tensors lie."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import backend
from backend import graph, memory
from backend.devices.sim import Sim

WIDTH, HEAD, EXPERTS, USED = 256, 64, 64, 3


class OneByOne:
    name = "one by one"

    def __init__(self, threads):
        sim = Sim(threads)
        self.supports_op, self.compute = sim.supports_op, sim.compute


def crowded_arena(rng):
    """Puts each buffer on or near the memory of one that has just been read for the last time."""

    def place(lives):
        offsets = {}
        for buffer, (born, _) in sorted(lives.items(), key=lambda item: item[1]):
            live = [
                (at, at + other.size) for other, at in offsets.items() if lives[other][1] >= born
            ]
            spent = sorted(offsets, key=lambda other: lives[other][1])
            spent = [offsets[other] for other in spent if lives[other][1] < born][-3:]
            places = [at + 64 * rng.choice([0, 0, 1, 16]) for at in rng.permutation(spent)]
            offsets[buffer] = next(
                int(at)
                for at in [*places, -(-max((end for _, end in live), default=0) // 64) * 64]
                if all(at + buffer.size <= begin or end <= at for begin, end in live)
            )
        return offsets, -(-max(at + buffer.size for buffer, at in offsets.items()) // 64) * 64

    return place


def layer(tokens, cache):
    """In llama.cpp's order, with a dense feed-forward part beside the experts."""
    rng = np.random.default_rng(0)

    def floats(*shape):
        return backend.constant(rng.normal(0, shape[-1] ** -0.5, shape).astype("f"))

    def weights(*shape, type="q4_0"):
        return backend.constant(backend.quantize(rng.normal(0, 0.1, shape).astype("f"), type))

    def normed(x):
        return backend.rms_norm(x, 1e-6) * floats(x.shape[-1])

    def rotated(y):
        return backend.rope(normed(y.reshape(tokens, -1, HEAD)), places).reshape(tokens, WIDTH)

    places = backend.constant(np.arange(tokens, dtype=np.int32))
    x = floats(tokens, WIDTH) + floats(tokens, WIDTH)
    h = normed(x)
    q = rotated(backend.mul_mat(weights(WIDTH, WIDTH), h))
    v = backend.mul_mat(weights(WIDTH, WIDTH, type="q8_0"), h)
    k = rotated(backend.mul_mat(weights(WIDTH, WIDTH), h))
    written = backend.set_rows(backend.state(cache), k, places)
    x = backend.mul_mat(weights(WIDTH, WIDTH), q * v) + x

    h = normed(x)
    scores = backend.sigmoid(backend.mul_mat(floats(EXPERTS, WIDTH), h))
    ids = backend.argsort(scores, descending=True, dtype="i32")[:, :USED]
    shares = backend.get_rows(scores[..., None], ids)[..., 0]
    shares = shares / backend.sum(shares, axis=-1, keepdims=True)
    stack = weights(EXPERTS, 32, WIDTH)
    routed = backend.swiglu(*(backend.mul_mat_id(w, h[:, None], ids) for w in (stack, stack[::-1])))
    routed = backend.mul_mat_id(weights(EXPERTS, WIDTH, 32), routed, ids) * shares[..., None]
    x = sum((routed[:, slot] for slot in range(USED)), x)

    h = normed(x)
    up, gate = (backend.mul_mat(weights(608, WIDTH, type=type), h) for type in ("q8_0", "q4_0"))
    return backend.mul_mat(weights(WIDTH, 608), backend.geglu(gate, up)) + x, written


@pytest.mark.parametrize(("tokens", "threads"), [(1, 2), (5, 64), (37, 1), (131, 5)])
def test_a_layer_is_the_same_fused(tokens, threads, monkeypatch):
    cache = np.zeros((tokens, WIDTH), np.float16)
    outputs = layer(tokens, cache)
    expected = [y.copy() for y in backend.compile(outputs, OneByOne(threads)).run()]
    monkeypatch.setattr(graph, "transients", lambda *_: set())  # which keeps pairs' memory apart
    for seed in range(8):
        monkeypatch.setattr(memory, "plan_arena", crowded_arena(np.random.default_rng(seed)))
        cache[:] = 0
        actual = backend.compile(outputs, Sim(threads)).run()
        for y, wanted in zip(actual, expected, strict=True):
            assert_array_equal(y, wanted)


def test_a_bad_index_in_a_chain_is_reported_before_anything_is_written():
    cache = np.zeros((64, WIDTH), np.float32)
    x, index = backend.input("x", cache.shape), backend.input("index", (64,), "i64")
    plan = backend.compile(backend.set_rows(backend.state(cache), backend.silu(x), index), "SIM0")
    with pytest.raises(backend.InvalidIndex, match="SET_ROWS: index holds 64"):
        plan.run(x=np.ones_like(cache), index=np.arange(1, 65))
    assert not cache.any()


def test_a_plan_is_checked_again_when_its_sizes_change():
    rows = backend.extent("rows", 300)
    x = backend.input("x", (rows, WIDTH))
    w = backend.quantize(np.ones((32, WIDTH), "f"), "q8_0")
    plan = backend.compile(backend.mul_mat(w, backend.relu(x)), "SIM0")
    for count in 1, 300, 300, 2:
        values = np.arange(count, dtype="f")[:, None] + np.zeros(WIDTH, "f")
        np.testing.assert_allclose(plan.run(x=values), values[:, :32] * WIDTH, rtol=1e-2)
