"""Contents for the sources that cannot hold just any numbers."""

import math

import numpy as np

from testops.data.inputs import cast, uniform
from testops.data.masks import draw_mask
from testops.ggml_nodes.call import Draw
from testops.ggml_nodes.node import Node
from testops.spec.layout import Operand
from testops.spec.values import Array


def ne(node: Node, position: int) -> tuple[int, ...]:
    x = node.sources[position]
    assert x is not None
    return x.shape[::-1]


def between(low: float, high: float) -> Draw:
    return lambda rng, x, node: uniform(rng, x.type, x.shape, low, high)


def below(limit: int) -> Draw:
    return lambda rng, x, node: cast(rng.integers(limit, size=x.shape), x.type)


def indices(position: int, axis: int) -> Draw:
    """Into `ne[axis]` of a source. Each row's differ, as far as there are enough to choose from."""

    def draw(rng: np.random.Generator, x: Operand, node: Node) -> Array:
        count, length = max(ne(node, position)[axis], 1), x.shape[-1]
        rows = [rng.choice(count, length, length > count) for _ in range(math.prod(x.shape[:-1]))]
        return cast(np.reshape(rows, x.shape), x.type)

    return draw


def causal_mask(rng: np.random.Generator, x: Operand, node: Node) -> Array:
    """Rows beyond the number of keys, which are padding or a cross-attention's, see them all."""
    mask = draw_mask(rng, x, "causal")
    mask[..., : max(x.shape[-2] - x.shape[-1], 0), :] = 0
    return mask


def short_rows(rng: np.random.Generator, x: Operand, node: Node) -> Array:
    """Of length below 1, like normalised keys, with which a recurrence does not blow up."""
    limit = max(x.shape[-1], 1) ** -0.5
    return uniform(rng, x.type, x.shape, -limit, limit)


POSITIVE = between(0.1, 2)
FRACTION = between(0.05, 0.95)
NEGATIVE = between(-2, -0.01)
