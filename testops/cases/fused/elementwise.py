"""Upstream's fused cases of elementwise ops."""

import math

import backend
from backend import Tensor
from testops.cases.fused.norms import NE, SHAPES, TYPE
from testops.cases.fused.sketch import Fused, Sketch, between
from testops.cases.rowwise import window
from testops.spec.params import Choice, Flag, Float, Type
from testops.spec.record import Case

_PLAIN = ({"type": ["f32", "f16"], "ne": SHAPES},)
_TAIL = Choice("tail", "", choices=("consumer", "reuse"))
_TABLED_NMSE = 5e-7  # ggml looks GELU up in a table of f16


class Softcap(Fused):
    name = "SOFTCAP"
    own = (TYPE, NE, Float("softcap", 30.0, low=1e-30))
    variants = ({"ne": SHAPES, "softcap": [0.5, 50]},)

    def build(self, case: Case, s: Sketch) -> Tensor:
        scaled = backend.scale(s.new("a", case.type, *case.ne), 1 / case.softcap)
        return backend.scale(backend.tanh(scaled), case.softcap)


class ReluSqr(Fused):
    name = "RELU_SQR"
    own = (TYPE, NE)
    variants = _PLAIN

    def build(self, case: Case, s: Sketch) -> Tensor:
        return backend.square(backend.relu(s.new("a", case.type, *case.ne)))


class Snake(Fused):
    name = "SNAKE_FUSE"
    own = (TYPE, NE)
    variants = ({"type": ["f32", "f16", "bf16"], "ne": SHAPES},)

    def build(self, case: Case, s: Sketch) -> Tensor:
        x = s.new("x", case.type, *case.ne, fill=between(-math.pi, math.pi))
        a, inverse = (s.new(name, "f32", 1, case.ne[1]) for name in ("a", "inv_b"))
        return x + backend.square(backend.sin(x * a)) * inverse


class AddAdd(Fused):
    name = "ADD_ADD"
    own = (TYPE, Type("type_addend", "f32"), NE, Flag("broadcast", False), Flag("view", False))
    variants = ({"type": ["f32", "f16"], "ne": SHAPES[:2], "broadcast": [0, 1], "view": [0, 1]},)

    def build(self, case: Case, s: Sketch) -> Tensor:
        a = s.view("a", window(case.type, case.ne, (3, 2, 1, 1) if case.view else (1, 1, 1, 1)))
        b = s.new("b", case.type_addend, *case.ne)
        return a + b + s.new("c", case.type_addend, *case.ne[: 1 if case.broadcast else 4])


class _Activated(Fused):
    def __init__(self, name: str, op: str) -> None:
        super().__init__(name)
        self.function = getattr(backend, op.lower())
        self.nmse = _TABLED_NMSE if op == "GELU" else self.nmse


class UnaryMul(_Activated):
    layouts = ("pad_unary", "pad_other", "halves", "strided_dim1", "bcast", "rep_ne0", "view_mid")
    own = (
        TYPE,
        NE,
        Flag("swap", False),
        Choice("layout", "packed", False, (*layouts, "gate")),
        _TAIL,
    )
    variants = (
        {"type": ["f32", "f16"], "ne": SHAPES[:2], "swap": [0, 1]},
        {"ne": (68, 3, 2, 1), "layout": [*layouts, "gate"]},
        {"ne": SHAPES[0], "tail": ["consumer", "reuse"]},
    )

    def build(self, case: Case, s: Sketch) -> Tensor:
        (width, *outer), layout = case.ne, case.layout

        def operand(name: str, width: int, stretches: dict[str, tuple[int, int]]) -> Tensor:
            stretch = (*stretches.get(layout, (1, 1)), 1, 1)
            return s.view(name, window(case.type, (width, *outer), stretch))

        if layout == "halves":
            both = s.new("a", case.type, 2 * width, *outer)
            a, b = both[..., width:], both[..., :width]
        else:
            gaps = {"pad_unary": (3, 1), "strided_dim1": (1, 3)}
            a = operand("a", 1 if layout == "gate" else width, gaps)
            if layout == "bcast":
                b = s.new("b", case.type, width)
            else:
                gaps = {"pad_other": (3, 1), "view_mid": (2, 1)}
                b = operand("b", width // 4 if layout == "rep_ne0" else width, gaps)
        u: Tensor = self.function(a)
        is_second = layout == "gate" or (case.swap and layout not in ("bcast", "view_mid"))
        out = b * u if is_second else u * b
        return out + (u if case.tail == "reuse" else b) if case.tail else out


class AddUnaryMul(_Activated):
    layouts = ("same_shape", "rep_ne0")
    own = (TYPE, NE, Flag("swap", False), Choice("layout", "bcast", False, layouts), _TAIL)
    variants = (
        {"ne": [(68, 3, 1, 1), (32, 1, 1, 1)], "layout": ["bcast", *layouts]},
        {"ne": SHAPES[0], "layout": "same_shape", "swap": 1, "tail": ["", "consumer", "reuse"]},
    )

    def build(self, case: Case, s: Sketch) -> Tensor:
        ne = {"same_shape": case.ne, "rep_ne0": [case.ne[0] // 4]}.get(case.layout, case.ne[:1])
        total = s.new("a", case.type, *case.ne) + s.new("bias", case.type, *ne)
        u: Tensor = self.function(total)
        scale = s.new("scale", case.type, *ne)
        out = scale * u if case.swap else u * scale
        return out + (total if case.tail == "reuse" else scale) if case.tail else out


_ACTIVATIONS = ("SILU", "SIGMOID", "SOFTPLUS")
RECORDS = (
    *(Softcap(), ReluSqr(), Snake(), AddAdd()),
    *(UnaryMul(f"{op}_MUL", op) for op in (*_ACTIVATIONS, "GELU", "RELU")),
    *(AddUnaryMul(f"ADD_{op}_MUL", op) for op in _ACTIVATIONS),
)
