"""Word 0 of a UNARY or GLU node is the function's number, which the op's name stands for."""

import math
from collections.abc import Callable
from typing import Any

import backend
from backend import Tensor
from backend.ops.elementwise.family import ROWS
from testops.ggml_nodes.call import Call, Rule
from testops.ggml_nodes.draws import POSITIVE, indices

_OPS_OF_THEIR_OWN = ("SQR", "SQRT", "LOG", "SIN", "COS")  # the other functions of one are UNARY's


def _function(n: Call) -> Callable[..., Tensor]:
    function: Callable[..., Tensor] = getattr(backend, ROWS[n.node.op].name)
    return function


def _unary(n: Call) -> Tensor:
    if n.node.op not in _OPS_OF_THEIR_OWN:
        n.word(0)
    return _function(n)(n.x(), out=n.out())


def _binary(n: Call) -> Tensor:
    return _function(n)(n.x(0), n.x(1), out=n.out())


def _gated(n: Call, **params: Any) -> Tensor:
    n.word(0)
    swapped, up = n.flag(1), n.optional(1)
    return _function(n)(n.x(), up, swapped=swapped and up is None, **params, out=n.out())


def _before_softplus(value: float) -> float:
    value = max(value, 1e-300)
    return value + math.log(-math.expm1(-value))


def _xielu(n: Call) -> Tensor:
    """The node holds its alphas as ggml's constructor leaves them."""
    n.word(0)
    alphas = _before_softplus(n.real(1) - n.real(3)), _before_softplus(n.real(2))
    return backend.xielu(n.x(), *alphas, n.real(3), n.real(4), out=n.out())


_BY_KIND: dict[str, Callable[[Call], Tensor]] = {
    "unary": _unary,
    "binary": _binary,
    "gated": _gated,
}

RULES = {op: Rule(_BY_KIND[row.kind]) for op, row in ROWS.items()} | {
    "DIV": Rule(_binary, {1: POSITIVE}),
    "SQRT": Rule(_unary, {0: POSITIVE}),
    "LOG": Rule(_unary, {0: POSITIVE}),
    "ADD_ID": Rule(lambda n: backend.add_id(*n.each(3, 2, 2), out=n.out(3)), {2: indices(1, 1)}),
    "SCALE": Rule(lambda n: backend.scale(n.x(), n.real(0), n.real(1), out=n.out())),
    "CLAMP": Rule(lambda n: backend.clip(n.x(), n.real(0), n.real(1), out=n.out())),
    "LEAKY_RELU": Rule(lambda n: backend.leaky_relu(n.x(), n.real(0), out=n.out())),
    "XIELU": Rule(_xielu),
    "SWIGLU_OAI": Rule(lambda n: _gated(n, alpha=n.real(2), limit=n.real(3))),
    "SWIGLU_CLAMP": Rule(lambda n: _gated(n, limit=n.real(3))),
}
