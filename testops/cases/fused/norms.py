"""Upstream's fused cases round a norm or ROPE."""

from collections.abc import Sequence
from typing import Any

import backend
from backend import Tensor
from testops.cases.fused.sketch import Fused, Sketch, below, between, distinct
from testops.spec.layout import tensor
from testops.spec.params import Flag, Float, Int, Ints, Param, Type
from testops.spec.record import Case, require

TYPE, NE = Type("type", "f32"), Ints("ne", (64, 5, 4, 3), low=1)
# One token and several, with whole vectors and with a tail.
SHAPES = [(70, 5, 2, 1), (64, 1, 1, 1), (1025, 3, 1, 2)]
_EPS = Float("eps", 1e-6, low=0)
_BROADCAST = Flag("broadcast", False)
# Only a large eps, or small values, show whether it was lost.
_NORMED = ({"ne": SHAPES, "eps": [1, 1e-6]}, {"ne": SHAPES[:2], "eps": 1e-5, "pattern": "tiny"})
_NEOX, _MULTI, _VISION, _INTERLEAVED = 2, 8, 24, 40
_YARN = {"n_ctx_orig": 4096, "freq_base": 1e6, "freq_scale": 1 / 256, "ext_factor": 1.0}
_STRETCHED = {"freq_scale": 1.4245, "attn_factor": 1.4245}


def _stretched(case: Case, times: Sequence[int]) -> list[int]:
    return [n * (each if case.broadcast else 1) for n, each in zip(case.ne, times, strict=True)]


class NormMulAdd(Fused):
    name = "NORM_MUL_ADD"
    own = (TYPE, NE, _EPS, _BROADCAST, Flag("affine", False, True), Flag("bias", True, True))
    variants = (*_NORMED, {"ne": SHAPES[0], "eps": 0.1, "broadcast": [0, 1], "affine": [0, 1]})

    def build(self, case: Case, s: Sketch) -> Tensor:
        a = s.new("a", case.type, *_stretched(case, (1, 2, 2, 2)))
        w, b = (s.new(name, case.type, *case.ne[: 1 if case.affine else 4]) for name in "wb")
        scaled = backend.norm(a + w + b, case.eps) * w
        return scaled + b if case.bias else scaled


class GroupNormMulAdd(Fused):
    name = "GROUP_NORM_MUL_ADD"
    own = (TYPE, NE, Int("num_groups", 4, low=1), _EPS)
    variants = ({"ne": [(9, 3, 8, 2), (64, 1, 4, 1)], "eps": [0.1, 1e-5], "num_groups": [4, 2]},)

    def build(self, case: Case, s: Sketch) -> Tensor:
        a, w, b = (s.new(name, case.type, *case.ne) for name in "awb")
        return backend.group_norm(a, case.num_groups, case.eps) * w + b


class NormScale(Fused):
    own: tuple[Param, ...] = (TYPE, NE, _EPS, Flag("rms", False), Float("scale", 1.5))

    def __init__(self, name: str, rms: bool) -> None:
        self.own = tuple(Flag("rms", rms) if p.name == "rms" else p for p in self.own)
        super().__init__(name)

    variants = _NORMED

    def build(self, case: Case, s: Sketch) -> Tensor:
        norm = backend.rms_norm if case.rms else backend.norm
        return backend.scale(norm(s.new("a", case.type, *case.ne), case.eps), case.scale)


class RmsNormMulAdd(Fused):
    name = "RMS_NORM_MUL_ADD"
    own = (
        *(TYPE, NE, _EPS, _BROADCAST, Flag("multi_add", False)),
        *(Flag(name, False, True) for name in ("post_mul", "alias_rms_input", "weight_broadcast")),
        *(Type(name, "same", True) for name in ("type_w", "type_add")),
        Flag("swap", False, True),
    )
    reach = 10.0
    variants = (
        *_NORMED,
        *({**each, "weight_broadcast": 1} for each in _NORMED),
        {"ne": (33, 2, 1, 1), "eps": 1, "broadcast": 1},
        *(
            {"ne": SHAPES[:2], "eps": 1, flag: 1}
            for flag in ("multi_add", "post_mul", "alias_rms_input", "swap")
        ),
        {"ne": SHAPES[0], "type": ["f16", "bf16"], "type_w": ["same", "f32"]},
    )

    def build(self, case: Case, s: Sketch) -> Tensor:
        type_w = case.type if case.type_w == "same" else case.type_w
        a = s.new("a", case.type, *_stretched(case, (2, 3, 3, 4)))
        b = s.new("b", type_w, *case.ne[: 1 if case.weight_broadcast else 4])
        c = s.new("c", type_w if case.type_add == "same" else case.type_add, *case.ne)
        a = a + b + c
        if case.post_mul:
            d = s.new("d", type_w, 1)
            a = a + d
        if case.multi_add:
            a = a + b + c
        normed = backend.rms_norm(a, case.eps)
        scaled = b * normed if case.swap else normed * b
        if not case.alias_rms_input:
            out = c + scaled if case.swap else scaled + c
            return out * d if case.post_mul else out
        out = backend.add(a, scaled, out=a)
        return out * d if case.post_mul else backend.dup(out)


class AddRmsNorm(Fused):
    name = "ADD_RMS_NORM"
    own = (TYPE, NE, _EPS, _BROADCAST)
    reach = 10.0
    variants = (*_NORMED, {"ne": (33, 2, 1, 1), "eps": 1, "broadcast": 1})

    def build(self, case: Case, s: Sketch) -> Tensor:
        a = s.new("a", case.type, *_stretched(case, (2, 3, 3, 4)))
        return backend.rms_norm(a + s.new("b", case.type, *case.ne), case.eps)


class AddRmsNormMul(Fused):
    name = "ADD_RMS_NORM_MUL"
    own = (NE, _EPS)
    reach = 10.0
    variants = _NORMED

    def build(self, case: Case, s: Sketch) -> Tensor:
        total = s.keep(s.new("a", "f32", *case.ne) + s.new("b", "f32", *case.ne), "sum")
        return backend.rms_norm(total, case.eps) * s.new("w", "f32", case.ne[0]) + total


class L2NormBatch(Fused):
    name = "L2_NORM_BATCH"
    own = (TYPE, NE, Int("n_norms", 4, low=2, high=8), _EPS, Flag("strided", True))
    variants = ({"ne": SHAPES[:2], "n_norms": [2, 4], "eps": [10, 1e-12], "strided": [1, 0]},)

    def build(self, case: Case, s: Sketch) -> Tensor:
        (columns, rows, *outer), count = case.ne, case.n_norms
        if case.strided:
            whole = s.new("a", case.type, columns, rows * count, *outer)
            parts = [whole[:, :, i * rows : (i + 1) * rows] for i in range(count)]
        else:
            parts = [s.new(f"a{i}", case.type, *case.ne) for i in range(count)]
        *others, total = (backend.l2_norm(part, case.eps) for part in parts)
        for each in reversed(others):
            total = each + total
        return total


def _rope(case: Case, s: Sketch, x: Tensor, tokens: int, n_dims: int, **options: Any) -> Tensor:
    modes = (0, _NEOX, _MULTI, _VISION, _INTERLEAVED)
    require(case.mode in modes, f"mode is one of {modes}")
    ne: tuple[int, ...] = (tokens,)
    if case.mode & _MULTI:
        ne, vision = (tokens, 4), case.mode == _VISION
        sections = (n_dims // 4,) * 2 + (0, 0) if vision else (n_dims // 3,) * 3 + (0,)
        options |= {"sections": sections, "vision": vision}
        options["interleaved"] = case.mode == _INTERLEAVED
        n_dims //= 1 + vision
    positions = s.new("positions", "i32", *ne, fill=below(8192 if case.yarn else 512))
    options |= _YARN if case.yarn else {}
    neox = case.mode == _NEOX
    return backend.rope(x, positions, n_dims=n_dims, neox=neox, truncate=case.truncate, **options)


def _into_cache(s: Sketch, x: Tensor, type: str, type_idx: str, ne: Sequence[int]) -> None:
    """Each token's heads become one row of a cache of `ne[3]` times as many rows."""
    width, slots = ne[0] * ne[1], ne[2] * ne[3]
    index = s.new("index", type_idx, ne[2], fill=distinct(slots))
    s.set_rows("cache", tensor(type, width, slots), x[0].reshape(-1, width), index)


class RopeSetRows(Fused):
    name = "ROPE_SET_ROWS"
    own = (
        Type("type", "f16"),
        Type("type_idx", "i64"),
        Ints("ne_a", (128, 4, 3, 2), low=1),
        Int("mode", 0),
        Int("n_dims", 128, True),
        Flag("yarn", False, True),
        Flag("truncate", True, True),
        Type("type_a", "f32", True),
        Flag("ff", False, True),  # ours: with frequency factors and a stretch
    )
    variants = (
        {"type": ["f16", "f32"], "ne_a": [(128, 4, 3, 2), (128, 2, 1, 3)], "mode": [0, 2, 8, 24]},
        {"mode": [0, 2, 40], "n_dims": 96, "yarn": [0, 1], "ff": [0, 1]},
        {"yarn": 1, "truncate": 0},
        {"type_idx": "i32"},
    )

    def build(self, case: Case, s: Sketch) -> None:
        x = s.new("a", case.type_a, *case.ne_a[:3], 1)
        options: dict[str, Any] = dict(_STRETCHED) if case.mode & _MULTI or case.ff else {}
        if case.ff:
            fill = between(0.5, 2)
            options["freq_factors"] = s.new("factors", "f32", case.ne_a[0] // 2, fill=fill)
        turned = _rope(case, s, x, case.ne_a[2], case.n_dims, **options)
        _into_cache(s, turned, case.type, case.type_idx, case.ne_a)

    def max_nmse(self, case: Case) -> float:
        """Upstream's reference shares the rounding of each angle to f32, and ours does not."""
        return max(super().max_nmse(case), 1e-6) if case.yarn else super().max_nmse(case)


class RmsNormMulRope(Fused):
    name = "RMS_NORM_MUL_ROPE"
    own = (
        *(Ints("ne", (64, 4, 3, 1), low=1), _EPS, Flag("multi_add", False)),
        *(Flag("mul", True, True), Flag("rope", True, True)),
        *(Flag("set_rows", False), _BROADCAST, Int("mode", 0), Type("set_rows_type", "f16", True)),
        *(Flag("yarn", False, True), Flag("truncate", True, True), Type("type", "f32", True)),
    )
    nmse = 1e-5
    variants = (
        {"ne": [(64, 4, 3, 1), (128, 2, 1, 1)], "eps": 0.1, "set_rows": [1, 0]}
        | {"broadcast": [1, 0], "mode": [0, 2]},
        {"eps": 0.1, "set_rows": [0, 1], "broadcast": 1, "mode": [2, 8], "yarn": 1},
        {"eps": 0.1, "set_rows": 1, "mul": [0, 1], "rope": [0, 1], "set_rows_type": "f32"},
        {"ne": (64, 4, 3, 2), "multi_add": 1},
    )

    def build(self, case: Case, s: Sketch) -> Tensor | None:
        a = s.new("a", case.type, *case.ne)
        if case.multi_add or (case.mul and not case.broadcast):
            b = s.new("b", "f32", *case.ne[:3])
        if case.multi_add:
            a = a + b + s.new("c", "f32", *case.ne[:3])
        a = backend.rms_norm(a, case.eps)
        if case.mul:
            a = a * (s.new("w", "f32", case.ne[0]) if case.broadcast else b)
        if case.rope:
            a = _rope(case, s, a, case.ne[2], case.ne[0])
        if not case.set_rows:
            return a
        _into_cache(s, a, case.set_rows_type, "i64", (*case.ne[:3], 2))
        return None


RECORDS = (
    *(NormMulAdd(), GroupNormMulAdd(), NormScale("NORM_SCALE", False)),
    *(NormScale("RMS_NORM_SCALE", True), RmsNormMulAdd(), AddRmsNorm(), AddRmsNormMul()),
    *(L2NormBatch(), RopeSetRows(), RmsNormMulRope()),
)
