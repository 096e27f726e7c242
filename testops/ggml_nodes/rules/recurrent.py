"""ggml's one result holds the outputs, and then the states that they leave."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

import backend
from backend import Tensor
from testops.data.inputs import cast
from testops.ggml_nodes.call import Call, Draw, Rule
from testops.ggml_nodes.draws import FRACTION, NEGATIVE, indices, short_rows
from testops.ggml_nodes.node import Node
from testops.spec.layout import Operand, packed
from testops.spec.record import require
from testops.spec.values import Array


def _shape(node: Node, position: int) -> tuple[int, ...]:
    x = node.sources[position] if position < len(node.sources) else None
    require(x and x.size, f"{node.op} lacks source {position}")
    assert x is not None
    return x.shape


def _parts(node: Node, y: Sequence[int], state: Sequence[int], slots: int = 1) -> list[Operand]:
    """Of its `slots` states for each sequence, ggml writes no more than there are tokens."""
    outputs, (sequences, tokens) = packed("f32", y), y[:2]
    size = outputs.size + slots * sequences * math.prod(state)
    require(node.result.size == size, f"these sources of {node.op} give {size} elements")
    states = packed("f32", (min(slots, tokens) * sequences, *state))
    return [outputs, states._replace(offset=outputs.nbytes)]


def _delta_parts(node: Node) -> list[Operand]:
    _, _, heads, size = v = _shape(node, 2)
    return _parts(node, v, (heads, size, size), max(node.words[0], 1))


def _scan_parts(node: Node) -> list[Operand]:
    return _parts(node, _shape(node, 1), _shape(node, 0)[1:], max(node.words[0], 1))


def _linear_parts(node: Node) -> list[Operand]:
    """The tokens of all sequences are on one axis, and the state, the last source, has a row for
    each sequence."""
    _, tokens, heads, size = _shape(node, 0)
    sequences = _shape(node, len(node.sources) - 1)[2]
    return _parts(node, (sequences, tokens // sequences, heads, size), (heads, size, size))


def _options(n: Call) -> dict[str, Any]:
    return {"snapshots": max(n.word(0), 1), "out": n.outs or None}


def _delta_net(n: Call) -> tuple[Tensor, ...]:
    q, k, v, g, beta, state = n.each(*[4] * 6)
    sequences, _, heads, size = v.shape
    state = state.reshape(sequences, heads, size, size)
    return backend.gated_delta_net(q, k, v, g, beta, state, **_options(n))


def _scan(n: Call) -> tuple[Tensor, ...]:
    state, x, dt, A, B, C, ids = n.each(4, 4, 3, 2, 4, 4, 1)
    return backend.ssm_scan(state, x, dt, A, B, C, ids, **_options(n))


def _linear(function: Callable[..., Any], count: int, n: Call, names: str = "") -> Any:
    y, states = _linear_parts(n.node)
    *terms, state = n.each(*[4] * count)
    shapes = [y.shape] * len(terms)
    if function is backend.rwkv_wkv6:
        shapes[3] = y.shape[2:]
    sources = *map(Tensor.reshape, terms, shapes, strict=False), state.reshape(states.shape)
    return function(*sources, **n.reals(names), out=n.outs or None)


def _linear_rule(
    function: Callable[..., Any], count: int, draws: dict[int, Draw], names: str = ""
) -> Rule:
    return Rule(partial(_linear, function, count, names=names), draws, _linear_parts)


def _triangle(rng: np.random.Generator, x: Operand, node: Node) -> Array:
    return cast(np.tril(short_rows(rng, x, node), -1) + np.eye(x.shape[-2], x.shape[-1]), x.type)


def _hc_pre(n: Call) -> Tensor:
    """Before there was a gated form, there was no scale."""
    gated = n.flag(1)
    scale = n.real(0) if gated or n.word(0) else 1.0
    x, weights = n.each(3, 3 if gated else 2)
    return backend.dsv4_hc_pre(x, weights, gated=gated, scale=scale, out=n.out(2))


def _hc_post(n: Call) -> Tensor:
    x, residual, post = n.each(2, 3, 2)
    return backend.dsv4_hc_post(x, residual, post, n.optional(3, 3), out=n.out(3))


def _hc_comb(n: Call) -> Tensor:
    return backend.dsv4_hc_comb(*n.each(2, 1, 1), eps=n.real(0), n_iter=n.word(1), out=n.out(3))


RULES = {
    "GATED_DELTA_NET": Rule(_delta_net, {1: short_rows, 3: NEGATIVE, 4: FRACTION}, _delta_parts),
    "SSM_SCAN": Rule(_scan, {3: NEGATIVE, 6: indices(0, 3)}, _scan_parts),
    "GATED_LINEAR_ATTN": _linear_rule(backend.gated_linear_attn, 5, {3: FRACTION}, "scale"),
    "RWKV_WKV6": _linear_rule(backend.rwkv_wkv6, 6, {4: FRACTION}),
    "RWKV_WKV7": _linear_rule(backend.rwkv_wkv7, 7, {1: FRACTION, 4: short_rows, 5: short_rows}),
    "SSM_CONV": Rule(lambda n: backend.ssm_conv(*n.each(3, 2), out=n.out(3))),
    "SOLVE_TRI": Rule(lambda n: backend.solve_tri(n.x(0), n.x(1), out=n.out()), {0: _triangle}),
    "DSV4_HC_PRE": Rule(_hc_pre),
    "DSV4_HC_POST": Rule(_hc_post),
    "DSV4_HC_COMB": Rule(_hc_comb),
}
