"""Memory that outlives a model's graph: a shared table, and caches that copies write."""

import backend
from backend import Tensor
from testops.cases.fused.sketch import PRODUCT_NMSE, Fused, Sketch, below
from testops.spec.layout import tensor
from testops.spec.params import Flag, Int, Type
from testops.spec.record import Case

_TOKENS = Int("n_tokens", 3, low=1)


class TiedEmbeddings(Fused):
    """A backend that rearranges the table for the product must still look rows up in it."""

    name = "TIED_EMBEDDINGS"
    own = (Type("type", "f32"), Int("n_embd", 256, low=1), Int("n_vocab", 32, low=1), _TOKENS)
    patterns = ()
    nmse = PRODUCT_NMSE
    variants = (
        {
            "type": ["f32", "f16", "bf16", "q4_0", "q8_0", "q4_K", "q5_K", "q6_K"],
            "n_tokens": [3, 1],
        },
    )

    def build(self, case: Case, s: Sketch) -> Tensor:
        table = s.new("table", case.type, case.n_embd, case.n_vocab)
        tokens = s.new("tokens", "i32", case.n_tokens, fill=below(case.n_vocab))
        rows = s.keep(backend.get_rows(table, tokens), "rows")
        return backend.mul_mat(table, backend.rms_norm(rows, 1e-5))


class CopyToCache(Fused):
    """As whisper.cpp stores keys and values: a CPY into a window, and then a product with all."""

    name = "COPY_TO_CACHE"
    own = (
        *(Type("type", "f16"), Int("size", 64, low=1), Int("n_past", 5), _TOKENS),
        Flag("transposed", False),
    )
    patterns = ()
    nmse = PRODUCT_NMSE
    variants = ({"type": ["f16", "f32"], "n_tokens": [3, 1], "transposed": [0, 1]},)

    def build(self, case: Case, s: Sketch) -> Tensor:
        slots = case.n_past + case.n_tokens
        ne = (slots, case.size) if case.transposed else (case.size, slots)
        new = backend.scale(s.new("new", "f32", case.size, case.n_tokens), 0.75)
        cache = s.cache("cache", tensor(case.type, *ne))
        window = cache[:, case.n_past :] if case.transposed else cache[case.n_past :]
        s.results.append(backend.cast(new.mT if case.transposed else new, out=window))
        return backend.mul_mat(cache, s.new("x", "f32", ne[0], case.n_tokens))


class ConvState(Fused):
    """The last tokens replace a convolution's state, which the same graph has just read."""

    name = "CONV_STATE"
    own = (Int("channels", 128, low=1), Int("taps", 4, low=2), _TOKENS)
    variants = ({"channels": [128, 70], "n_tokens": [5, 1, 2]},)

    def build(self, case: Case, s: Sketch) -> Tensor:
        state = s.cache("state", tensor("f32", case.taps - 1, case.channels, 1))
        x = s.new("x", "f32", case.channels, case.n_tokens, 1)
        joined = backend.concat([state, x.mT], axis=-1)
        s.results.append(backend.cast(joined[..., case.n_tokens :], out=state))
        weights = s.new("weights", "f32", case.taps, case.channels)
        return backend.silu(backend.ssm_conv(joined, weights))


RECORDS = (TiedEmbeddings(), CopyToCache(), ConvState())
