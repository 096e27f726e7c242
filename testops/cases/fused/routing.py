"""Upstream's fused cases that choose experts or keys, and that sum the experts' results."""

import math

import numpy as np

import backend
from backend import Tensor
from testops.cases.fused.sketch import Fused, Sketch, below, between
from testops.data.inputs import cast
from testops.spec.layout import Operand, tensor
from testops.spec.params import Flag, Float, Int, Ints
from testops.spec.record import Case, require
from testops.spec.values import Array

_SOFT_MAX, _SIGMOID, _SOFT_MAX_OF_CHOSEN, _SQRT_SOFTPLUS = range(4)
_SMALLEST_F16 = 2.0**-14


def largest(scores: Tensor, count: int) -> Tensor:
    """As llama.cpp chooses: a view of a sort, whose order is fixed where TOP_K's is not."""
    return backend.argsort(scores, descending=True, dtype="i32")[..., :count]


def chosen(scores: Tensor, index: Tensor) -> Tensor:
    return backend.get_rows(scores[..., None], index)


def summed_slots(weighted: Tensor, count: int) -> Tensor:
    return sum((weighted[:, slot] for slot in range(1, count)), weighted[:, 0])


class TopKMoe(Fused):
    name = "TOPK_MOE"
    own = (
        *(Ints("ne", (16, 5, 1, 1), low=1), Int("n_expert_used", 4, low=1)),
        *(Flag("with_norm", False), Flag("norm_bias", False, True), Flag("bias_probs", False)),
        *(Int("gating_func", 0, high=3), Float("scale_w", 0.0)),
        Int("n_expert_groups", 1, True, low=1),
    )
    patterns = ()
    variants = (
        {"with_norm": [1, 0], "bias_probs": [0, 1], "gating_func": range(4), "scale_w": [2, 0]},
        {"ne": [(8, 1, 1, 1), (71, 3, 1, 1), (256, 1, 1, 1)], "with_norm": 1, "norm_bias": [0, 1]},
        {"ne": [(32, 1, 1, 1), (32, 5, 1, 1)], "gating_func": 1, "n_expert_groups": 4},
    )

    def build(self, case: Case, s: Sketch) -> Tensor:
        (experts, tokens, *outer), used, gating = case.ne, case.n_expert_used, case.gating_func
        require(outer == [1, 1] and used <= experts, "ne is [at least n_expert_used,tokens,1,1]")
        scores = s.new("logits", "f32", experts, tokens)
        if gating == _SOFT_MAX:
            scores = backend.soft_max(scores)
        elif gating == _SIGMOID:
            scores = backend.sigmoid(scores)
        elif gating == _SQRT_SOFTPLUS:
            scores = backend.sqrt(backend.softplus(scores))
        ranked = scores
        if case.bias_probs:  # of the scores' own size, so that both decide
            size = 1 / experts if gating == _SOFT_MAX else 0.25
            ranked = scores + s.new("bias", "f32", experts, fill=between(-size, size))
        if case.n_expert_groups > 1:
            ranked = _in_best_groups(ranked, experts, case.n_expert_groups)
        weights = chosen(scores, largest(ranked, used))
        if gating == _SOFT_MAX_OF_CHOSEN:
            weights = backend.soft_max(weights[..., 0])[..., None]
        if case.with_norm:
            rows = weights[..., 0]
            total = backend.sum(rows, axis=-1, keepdims=True)
            if case.norm_bias:
                total = backend.scale(total, 1.0, 1e-20)
            else:
                total = backend.clip(total, _SMALLEST_F16)
            weights = (rows / total)[..., None]
        return backend.scale(weights, case.scale_w) if case.scale_w else weights


def _in_best_groups(scores: Tensor, experts: int, count: int) -> Tensor:
    """Hides the half of the groups whose two best scores have the smaller sum."""
    require(experts % count == 0 and experts >= 2 * count, "groups have two experts or more each")
    groups = scores.reshape(-1, count, experts // count)
    merit = backend.sum(chosen(groups, largest(groups, 2))[..., 0], axis=-1)
    best = largest(merit, count // 2)
    rows = backend.get_rows(groups, best)
    return backend.set_rows(backend.full_like(groups, -math.inf), rows, best).reshape(-1, experts)


class MoeReduce(Fused):
    name = "MOE_REDUCE"
    own = (
        *(Int("n_embd", 70, low=1), Int("n_expert_used", 4, low=1, high=256)),
        *(Int("n_tokens", 3, low=1), Flag("unaligned_experts", False)),
        *(Flag("with_expert_scale", False), Flag("interleaved_views_adds", False)),
    )
    variants = (
        {"n_expert_used": [3, 2, 8], "n_tokens": [3, 1], "with_expert_scale": [0, 1]},
        {"n_embd": 256, "unaligned_experts": [0, 1]},
    )

    def build(self, case: Case, s: Sketch) -> Tensor:
        ne = (case.n_expert_used, case.n_tokens)
        layout = tensor("f32", case.n_embd, *ne)
        x = s.view("experts", layout._replace(offset=4 * case.unaligned_experts))
        if case.with_expert_scale:
            x = x * s.new("scale", "f32", 1, *ne)
        weighted = x * s.new("weights", "f32", 1, *ne)
        return summed_slots(weighted, ne[0]) if ne[0] > 1 else weighted


class TopKQsa(Fused):
    name = "TOPK_QSA"
    own = (
        *(Int("n_blocks", 16, low=1), Int("n_kv", 64, low=1), Int("n_tps", 2, low=1)),
        *(Int("n_stream", 1, low=1), Int("width", 40, low=1), Flag("tied", False)),
    )
    patterns = ()
    variants = ({"n_tps": [2, 1], "n_stream": [1, 2]},)

    def build(self, case: Case, s: Sketch) -> Tensor:
        def runs(rng: np.random.Generator, x: Operand) -> Array:
            blocks = np.arange(case.n_kv) * case.n_blocks // case.n_kv
            return np.broadcast_to(blocks, x.shape).astype(np.int32)

        def ramp(rng: np.random.Generator, x: Operand) -> Array:
            return cast(np.broadcast_to(np.arange(case.n_kv) * (not case.tied), x.shape), "f16")

        outer = (case.n_tps, case.n_stream)
        score = s.new("score", "f32", case.n_blocks, *outer, fill=between(0, 0.5))
        fill = runs if case.tied else below(case.n_blocks)
        cells = s.new("cells", "i32", case.n_kv, case.n_stream, fill=fill)
        spread = backend.cont(backend.get_rows(backend.cont(score.mT), cells).mT)
        mask = backend.cast(s.new("mask", "f16", case.n_kv, *outer, fill=ramp), "f32")
        return backend.top_k(spread + mask, case.width, dtype="i32")


RECORDS = (TopKMoe(), MoeReduce(), TopKQsa())
