"""Upstream's fused cases round matrix products."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

import backend
from backend import Tensor
from testops.cases.fused.sketch import PRODUCT_NMSE, Fused, Sketch, distinct
from testops.spec.layout import Operand, tensor
from testops.spec.params import Choice, Flag, Int, Ints, Type
from testops.spec.record import Case, require
from testops.spec.values import Value

_TYPES = ["f32", "f16", "q4_0", "q8_0", "q4_K"]
_SKIP = Flag("skip", False, True)  # some ids are -1
_GLUS: tuple[Callable[..., Tensor], ...] = (  # by ggml's numbers
    *(backend.reglu, backend.geglu, backend.swiglu, backend.swiglu_oai, backend.geglu_erf),
    *(backend.geglu_quick, partial(backend.swiglu_clamp, limit=10.0)),
)
_TIGHT = {3: {"alpha": 1.25, "limit": 0.5}, 6: {"limit": 0.5}}


def _ids(s: Sketch, experts: int, used: int, tokens: int, skip: bool = False) -> Tensor:
    require(used <= experts, "n_used is at most n_mats")

    def fill(rng: np.random.Generator, x: Operand) -> Value:
        ids = np.asarray(distinct(experts)(rng, x))
        return np.where(rng.random(x.shape) < 0.3, np.int32(-1), ids) if skip else ids

    return s.view("ids", tensor("i32", experts, tokens).view((used, tokens)), fill)


class MulMatAdd(Fused):
    name = "MUL_MAT_ADD"
    modes = ("res+mm", "mm+row", "res+=mm", "b+=mm", "mm2+mm")
    own = (
        *(Type("type_a", "f32"), Int("m", 32, low=1), Int("n", 4, low=1), Int("k", 32, low=1)),
        Choice("mode", "mm+res", False, modes),
    )
    nmse = PRODUCT_NMSE
    variants = (
        {
            "type_a": ["f32", "f16", "q4_0"],
            "m": 64,
            "n": [5, 1],
            "k": 64,
            "mode": ["mm+res", *modes],
        },
        {"type_a": ["q8_0", "q4_K"], "m": 35, "n": [1, 33], "k": 256, "mode": ["mm+res", "mm+row"]},
    )

    def build(self, case: Case, s: Sketch) -> Tensor | None:
        mode, b = case.mode, s.new("b", "f32", case.k, case.n)
        product = backend.mul_mat(s.new("w", case.type_a, case.k, case.m), b)
        if mode == "mm2+mm":
            return backend.mul_mat(s.new("w2", case.type_a, case.k, case.m), b) + product
        if mode == "b+=mm":
            require(case.m == case.k, "b+=mm needs m equal to k")
            s.keep(b + product, onto="b")
            return None
        residual = s.new("res", "f32", case.m, 1 if mode == "mm+row" else case.n)
        total = product + residual if mode.startswith("mm") else residual + product
        s.keep(total, onto="res" if mode == "res+=mm" else "")
        return None


class MulMatIdFusion(Fused):
    name = "MUL_MAT_ID_FUSION"
    own = (
        *(Type("type_a", "f32"), Type("type_b", "f32"), Int("n_mats", 8, low=1)),
        *(Int("n_used", 2, low=1), Flag("b", False), *(Int(name, 32, low=1) for name in "mnk")),
        *(Int("o", 1, low=1, high=16), Flag("mul", False), _SKIP),
    )
    nmse = PRODUCT_NMSE
    variants = (
        {"type_a": ["f32", "f16", "q4_0"], "n": [5, 1], "o": [2, 1], "mul": 1},
        {"type_a": "q8_0", "b": 1, "n": [1, 33], "o": 3, "skip": [0, 1]},
    )

    def build(self, case: Case, s: Sketch) -> Tensor:
        ids = _ids(s, case.n_mats, case.n_used, case.n, case.skip)
        x = s.new("x", case.type_b, case.k, 1 if case.b else case.n_used, case.n)
        stacks = (s.new(f"w{i}", case.type_a, case.k, case.m, case.n_mats) for i in range(case.o))
        products = (backend.mul_mat_id(w, x, ids) for w in stacks)
        total = sum(products, next(products))
        return total * s.new("scale", "f32", 1, case.n_used, case.n) if case.mul else total


class MulMatIdShared(Fused):
    name = "MUL_MAT_ID_SHARED"
    own = (Type("type", "q4_0"), Int("n", 1, low=1))
    nmse = PRODUCT_NMSE

    def build(self, case: Case, s: Sketch) -> Tensor:
        x, ids = s.new("x", "f32", 512, case.n), _ids(s, 8, 3, case.n)
        stacks = (s.new(name, case.type, 512, 128, 8) for name in ("gates", "ups"))
        routed = backend.swiglu(*(backend.mul_mat_id(w, x[:, None], ids) for w in stacks))
        routed = s.keep(routed, "routed")
        weights = (s.new(name, case.type, 512, 128) for name in ("gate", "up"))
        shared = s.keep(backend.swiglu(*(backend.mul_mat(w, x) for w in weights)), "shared")
        return routed + shared[:, None]


class MulMatFusion(Fused):
    """Here `m` counts tokens and `n` rows of weights. Before 1.0 its name had VEC in it."""

    name = "MUL_MAT_FUSION"
    own = (
        *(Type("type", "f32"), Int("glu_op", 2, high=len(_GLUS) - 1)),
        *(Int("m", 1, low=1), Int("n", 32, low=1), Int("k", 256, low=1), Flag("use_id", False)),
        *(Int("n_mats", 4, low=1), Int("n_used", 2, low=1), Flag("b", False)),
        *(Flag("with_bias", False), Flag("with_gate", True), Flag("with_lane_scale", False)),
        *(Ints("batch_dims", (1, 1), low=1), _SKIP),
        Flag("tight", False, True),  # ours: the clamped GLUs get unusual parameters
    )
    nmse = 5e-3
    variants: Sequence[Mapping[str, Any]] = (
        {"type": "q4_0", "use_id": [0, 1], "with_bias": [1, 0], "with_gate": [1, 0]}
        | {"with_lane_scale": [0, 1]},
        {"type": _TYPES, "m": [1, 5], "use_id": [0, 1], "b": 1},
        {"glu_op": range(len(_GLUS)), "use_id": [0, 1], "with_bias": 1},
        {"glu_op": list(_TIGHT), "use_id": [0, 1], "with_bias": [0, 1], "tight": 1},
        {"type": "q8_0", "m": [1, 2], "with_bias": 1, "batch_dims": (3, 2)},
    )

    def build(self, case: Case, s: Sketch) -> Tensor:
        m, n, k, used = case.m, case.n, case.k, case.n_used
        if case.use_id:
            ids = _ids(s, case.n_mats, used, m, case.skip)
            x = s.new("x", "f32", k, 1 if case.b else used, m)
        else:
            x = s.new("x", "f32", k, m, *case.batch_dims)

        def dense(name: str) -> Tensor:
            y = backend.mul_mat(s.new(name, case.type, k, n, *case.batch_dims), x)
            if case.with_lane_scale:
                y = y * s.new(f"{name}_scale", "f32", 1)
            return y + s.new(f"{name}_bias", "f32", n, 1, *case.batch_dims) if case.with_bias else y

        def routed(name: str) -> Tensor:
            y = backend.mul_mat_id(s.new(name, case.type, k, n, case.n_mats), x, ids)
            if case.with_lane_scale:
                require(not case.skip, "skip excludes with_lane_scale")
                scales = s.new(f"{name}_scale", "f32", 1, case.n_mats, 1)
                y = y * backend.get_rows(backend.tile(scales, (m, 1, 1)), ids)
            if case.with_bias:
                y = backend.add_id(y, s.new(f"{name}_bias", "f32", n, case.n_mats), ids)
            return y

        lane = routed if case.use_id else dense
        require(not case.tight or case.glu_op in _TIGHT, "tight needs a GLU with a limit")
        glu = partial(_GLUS[case.glu_op], **(_TIGHT[case.glu_op] if case.tight else {}))
        y = glu(lane("gate"), lane("up")) if case.with_gate else lane("up")
        if case.use_id:
            return y * s.new("scale", "f32", 1, used, m)
        return y + s.new("bias", "f32", n, 1, *case.batch_dims)


class MulMatVecFusion(MulMatFusion):
    name = "MUL_MAT_VEC_FUSION"
    variants = ({"type": "q8_0", "use_id": [0, 1]},)


RECORDS = (MulMatAdd(), MulMatIdFusion(), MulMatIdShared(), MulMatFusion(), MulMatVecFusion())
