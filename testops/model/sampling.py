"""A device always runs the whole node. The reference of a large one covers only some rows."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from testops.data.inputs import plain, storage
from testops.data.memory import bits
from testops.ggml_nodes.cases import NodeCase, case_of
from testops.ggml_nodes.node import Node
from testops.ggml_nodes.rules.products import HINT, SCALE
from testops.spec.layout import packed
from testops.spec.record import PRODUCTS
from testops.spec.values import Array, Value

_MAX_WEIGHTS, _MAX_WEIGHTS_AGAIN = 1 << 21, 1 << 17
_MIN_ROWS = 64
_EDGE_ROWS = 8  # at each end, where tiles are cut short; always judged
_MAX_TABLE = 1 << 16


class Sample(NamedTuple):
    case: NodeCase
    values: dict[str, Value]
    # From the whole node's output: the sample's, or None if it is wrong outside the sample.
    pick: Callable[[Value], Array | None]


def _smaller(
    node: Node, shape: tuple[int, ...], sources: list[Value]
) -> tuple[NodeCase, dict[str, Value]]:
    layouts = tuple(
        packed(old.type, new.shape) for old, new in zip(node.sources, sources, strict=True) if old
    )
    case = case_of([node._replace(result=packed(node.result.type, shape), sources=layouts)])
    return case, dict(zip(case.wiring.inputs, sources, strict=True))


def _product(
    node: Node, sources: list[Value], rng: np.random.Generator, most: int
) -> Sample | None:
    w, *others = sources
    total = w.shape[2]
    count = max(most * total // max(w.size, 1), _MIN_ROWS)
    if count >= total or node.words[HINT]:
        return None
    edges = np.arange(-_EDGE_ROWS, _EDGE_ROWS) % total
    rows = np.union1d(rng.choice(total, count, replace=False), edges)
    position = SCALE[node.op] - 1
    by_row = (w.shape[1] if node.op == "MUL_MAT_ID" else 1, total)
    if position < len(others) and others[position].shape[2:] == by_row:
        others[position] = others[position][..., rows]
    shape = (*node.result.shape[:3], len(rows))
    return Sample(*_smaller(node, shape, [w[:, :, rows], *others]), lambda y: plain(y)[..., rows])


def _written_rows(node: Node, sources: list[Value]) -> Sample | None:
    new, index, table = sources
    if table.size <= _MAX_TABLE:
        return None
    rows, places = np.unique(plain(index), return_inverse=True)

    def pick(y: Value) -> Array | None:
        changed = bits(storage(y)) != bits(storage(table))
        changed[:, :, rows] = False
        return None if changed.any() else plain(y[:, :, rows])

    kept = [new, places.reshape(index.shape).astype(plain(index).dtype), table[:, :, rows]]
    return Sample(*_smaller(node, kept[2].shape, kept), pick)


def sample(
    case: NodeCase, values: Mapping[str, Value], rng: np.random.Generator, is_repeat: bool = False
) -> Sample | None:
    """None if the node is to be judged whole."""
    (node,), sources = case.nodes, list(values.values())
    if len(sources) != len(node.sources):  # one tensor is given twice
        return None
    if node.op in PRODUCTS:
        return _product(node, sources, rng, _MAX_WEIGHTS_AGAIN if is_repeat else _MAX_WEIGHTS)
    return _written_rows(node, sources) if node.op == "SET_ROWS" else None
