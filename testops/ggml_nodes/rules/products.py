from collections.abc import Callable
from functools import partial

import numpy as np

import backend
from backend import Tensor
from testops.data.inputs import cast, draw
from testops.ggml_nodes.call import Call, Rule
from testops.ggml_nodes.draws import indices
from testops.ggml_nodes.node import Node
from testops.spec.layout import Operand
from testops.spec.record import require
from testops.spec.values import Value

HINT = 1  # the word that says that the weights are a Hadamard matrix
SCALE = {"MUL_MAT": 2, "MUL_MAT_ID": 3}  # the source that holds the weights' scale, from ggml 1.2
_PRECISIONS = (0, 3)  # of the sum and of the activations; a bound allows what ggml's CPU does
_LIMIT = 5e-4


def _finished(n: Call, rank: int, multiply: Callable[..., Tensor], scale: Tensor | None) -> Tensor:
    """As on ggml's CPU backend, a result is rounded to its type before it is scaled."""
    for position in _PRECISIONS:
        n.word(position)
    n.optional(SCALE[n.node.op] + 1)  # by which a device may quantize the activations
    out = n.out(rank) if scale is None else None
    result = backend.cast(multiply(), n.type, out=out) if n.type == "bf16" else multiply(out=out)
    return result if scale is None else backend.mul(result, scale, out=n.out(rank))


def _mul_mat(n: Call) -> Tensor:
    scale = n.optional(SCALE["MUL_MAT"], 1)
    product = _finished(n, 4, partial(backend.mul_mat, n.x(0), n.x(1)), scale)
    if product.op == "MUL_MAT" and n.flag(HINT):
        require(n.x(0).size == n.shape[-1] ** 2, "a Hadamard matrix is square")
        product.params = {**product.params, "hadamard": True}
    return product


def _weights(rng: np.random.Generator, x: Operand, node: Node) -> Value:
    if not node.words[HINT]:
        return draw(rng, x)
    places = np.arange(x.shape[-1])
    signs = (-1.0) ** np.bitwise_count(places[:, None] & places)
    return cast(signs.reshape(x.shape) * len(places) ** -0.5, x.type)


def _mul_mat_id(n: Call) -> Tensor:
    (w, x, ids), scale = n.each(3, 3, 2), n.optional(SCALE["MUL_MAT_ID"], 2)
    if scale is not None and scale.size > 1:  # for each row of each expert, or for each expert
        scale = backend.gather(scale if scale.shape == w.shape[:2] else scale.T, ids)
    return _finished(n, 3, partial(backend.mul_mat_id, w, x, ids), scale)


RULES = {
    "MUL_MAT": Rule(_mul_mat, {0: _weights}, max_nmse=_LIMIT),
    "MUL_MAT_ID": Rule(_mul_mat_id, {2: indices(0, 2)}, max_nmse=_LIMIT),
    "OUT_PROD": Rule(lambda n: backend.out_prod(n.x(0), n.x(1), out=n.out()), max_nmse=_LIMIT),
}
