"""Parts of a transformer's layer, node for node as llama.cpp builds them."""

import numpy as np

import backend
from backend import Tensor
from testops.cases.fused.routing import chosen, largest, summed_slots
from testops.cases.fused.sketch import Fused, Sketch, below, between, distinct
from testops.data.inputs import cast
from testops.spec.layout import Operand, tensor
from testops.spec.params import Choice, Flag, Int, Type
from testops.spec.record import Case, require
from testops.spec.values import Array

_EPS = 0.01  # large enough to be missed


class _Layer(Fused):
    """Activations keep a size near 1, as in a model."""

    common = (Type("type", "f32"), Int("n_embd", 64, low=1), Int("n_tokens", 3, low=1))
    patterns = ()
    nmse = 5e-3

    def normed(self, case: Case, s: Sketch) -> tuple[Tensor, Tensor]:
        """The layer's input, and what its products read."""
        x = s.new("x", "f32", case.n_embd, case.n_tokens)
        size = 2 / case.n_embd**0.5
        gain = s.new("gain", "f32", case.n_embd, fill=between(size / 2, size))
        return x, backend.rms_norm(x, _EPS) * gain


class FeedForward(_Layer):
    name = "FFN_LAYER"
    own = (*_Layer.common, Int("n_ff", 96, low=1), Flag("split", False))
    variants = (
        {"type": ["f32", "f16", "q8_0", "q4_0"], "n_tokens": [3, 1, 33], "split": [0, 1]},
        {"type": ["q4_K", "q6_K"], "n_embd": 256, "n_tokens": [1, 9], "n_ff": 256},
        # Enough tokens for a backend to take them through several nodes a few at a time.
        {"type": "q4_K", "n_embd": 256, "n_tokens": 35, "n_ff": 256, "split": [0, 1]},
    )

    def build(self, case: Case, s: Sketch) -> Tensor:
        x, h = self.normed(case, s)
        weights = (s.new(name, case.type, case.n_embd, case.n_ff) for name in ("gate", "up"))
        gate, up = (backend.mul_mat(w, h) for w in weights)
        h = backend.silu(gate) * up if case.split else backend.swiglu(gate, up)
        return backend.mul_mat(s.new("down", case.type, case.n_ff, case.n_embd), h) + x


class Experts(_Layer):
    name = "MOE_LAYER"
    own = (*_Layer.common, Int("n_expert", 8, low=2), Int("n_expert_used", 2, low=2, high=64))
    variants = (
        {"type": ["f32", "f16", "q4_0"], "n_tokens": [3, 1, 17]},
        {"type": "q4_0", "n_embd": 32, "n_tokens": 131, "n_expert": [64, 4]},
    )

    def build(self, case: Case, s: Sketch) -> Tensor:
        width, experts, used = case.n_embd, case.n_expert, case.n_expert_used
        require(used <= experts, "n_expert_used is at most n_expert")
        x, h = self.normed(case, s)
        scores = backend.soft_max(backend.mul_mat(s.new("router", "f32", width, experts), h))
        ids = largest(scores, used)
        shares = chosen(scores, ids)[..., 0]
        shares = shares / backend.sum(shares, axis=-1, keepdims=True)
        gate, up, down = (
            s.new(n, case.type, width, width, experts) for n in ("gate", "up", "down")
        )
        h = backend.swiglu(*(backend.mul_mat_id(w, h[:, None], ids) for w in (gate, up)))
        return summed_slots(backend.mul_mat_id(down, h, ids) * shares[..., None], used) + x


class Attention(_Layer):
    """The new tokens' keys and values are written to a cache, which is then read whole."""

    name = "ATTENTION_LAYER"
    own = (*_Layer.common, Int("n_kv", 8, low=1), Type("type_kv", "f16"), Flag("flash", True))
    variants = (
        {"type": "f32", "n_tokens": [3, 1], "type_kv": ["f32", "f16"], "flash": [0, 1]},
        {"type": ["f16", "q4_0"], "n_tokens": [1, 5], "flash": [0, 1]},
        {"n_tokens": [1, 17], "n_kv": 32, "type_kv": ["f16", "q8_0"]},
    )
    heads, size = 2, 64  # which share one head of keys

    def build(self, case: Case, s: Sketch) -> Tensor:
        tokens, slots, size = case.n_tokens, case.n_kv, self.size
        require(tokens <= slots, "n_tokens is at most n_kv")

        def holes(rng: np.random.Generator, x: Operand) -> Array:
            hidden = (rng.random(x.shape) < 0.25) & (np.arange(slots) > 0)
            return cast(np.where(hidden, -np.inf, 0), x.type)

        x, h = self.normed(case, s)
        widths = {"wq": self.heads * size, "wk": size, "wv": size}
        q, k, v = (
            backend.mul_mat(s.new(n, case.type, case.n_embd, m), h) for n, m in widths.items()
        )
        positions = s.new("positions", "i32", tokens, fill=below(64))
        q = backend.rope(q.reshape(-1, self.heads, size), positions, neox=True, freq_base=5e5)
        k = backend.rope(k[:, None], positions, neox=True, freq_base=5e5)[:, 0]
        index = s.new("index", "i64", tokens, fill=distinct(slots))
        cache = tensor(case.type_kv, size, slots)
        k, v = (s.set_rows(n, cache, rows, index)[None] for n, rows in (("k", k), ("v", v)))
        mask = s.new("mask", "f16" if case.flash else "f32", slots, tokens, fill=holes)
        q, scale = q.swapaxes(0, 1), 1.5 / size**0.5
        if case.flash:
            h = backend.flash_attn_ext(q, k, v, mask, scale=scale)
        else:
            shares = backend.soft_max(backend.mul_mat(k, q), mask, scale=scale)
            h = backend.cont(backend.mul_mat(backend.cont(v.mT), shares).swapaxes(0, 1))
        wo = s.new("wo", case.type, self.heads * size, case.n_embd)
        return backend.mul_mat(wo, h.reshape(-1, self.heads * size)) + x


class Projections(_Layer):
    """Q, V and K, with the norm and rotation of Q between the products, and the cache's writes."""

    name = "QKV_LAYER"
    own = (
        *(*_Layer.common, Type("type_v", "q8_0"), Type("type_kv", "f16"), Int("heads", 2, low=1)),
        Choice("slots", "rising", False, ("shuffled", "repeated")),
    )
    variants = (
        {"type": ["q4_0", "q8_0"], "n_tokens": [3, 1]},
        {"type": "q4_K", "type_v": "q6_K", "n_embd": 256, "n_tokens": [1, 9]},
        {"type": "q4_0", "n_tokens": 67, "slots": ["rising", "shuffled", "repeated"]},
        {"type": "q4_0", "n_tokens": 67, "type_kv": "q8_0"},
    )
    size = 64

    def build(self, case: Case, s: Sketch) -> None:
        tokens, width = case.n_tokens, case.heads * self.size

        def slots(rng: np.random.Generator, x: Operand) -> Array:
            index = np.asarray(
                (below if case.slots == "repeated" else distinct)(tokens + 5)(rng, x)
            )
            return np.sort(index) if case.slots == "rising" else index

        def projected(name: str, type: str) -> Tensor:
            return backend.mul_mat(s.new(name, type, case.n_embd, width), h)

        def rotated(name: str) -> Tensor:
            y = projected(f"w{name}", case.type).reshape(-1, case.heads, self.size)
            y = backend.rms_norm(y, _EPS) * s.new(f"{name}_gain", "f32", self.size)
            return backend.rope(y, positions, neox=True, freq_base=5e5)

        _, h = self.normed(case, s)
        positions = s.new("positions", "i32", tokens, fill=below(64))
        s.keep(rotated("q"))
        v, k = projected("wv", case.type_v), rotated("k").reshape(-1, width)
        index = s.new("index", "i64", tokens, fill=slots)
        for name, rows in (("k", k), ("v", v)):
            s.set_rows(name, tensor(case.type_kv, width, tokens + 5), rows, index)


RECORDS = (FeedForward(), Experts(), Attention(), Projections())
