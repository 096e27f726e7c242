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
_PRECISIONS = (0, 3)  # of the sum and of the activations; a bound allows what ggml's CPU does
_LIMIT = 5e-4


def _allow_precisions(n: Call) -> None:
    for position in _PRECISIONS:
        n.word(position)


def _mul_mat(n: Call) -> Tensor:
    _allow_precisions(n)
    product = backend.mul_mat(n.x(0), n.x(1), out=n.out())
    if n.flag(HINT):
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
    _allow_precisions(n)
    return backend.mul_mat_id(*n.each(3, 3, 2), out=n.out(3))


RULES = {
    "MUL_MAT": Rule(_mul_mat, {0: _weights}, max_nmse=_LIMIT),
    "MUL_MAT_ID": Rule(_mul_mat_id, {2: indices(0, 2)}, max_nmse=_LIMIT),
    "OUT_PROD": Rule(lambda n: backend.out_prod(n.x(0), n.x(1), out=n.out()), max_nmse=_LIMIT),
}
