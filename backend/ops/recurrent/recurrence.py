"""The one recurrence behind the delta net, Mamba, RWKV and gated linear attention."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from backend.dtypes import F32
from backend.ops import checks
from backend.ops.layout import dense_rows
from backend.ops.recurrent.operands import floats
from backend.ops.spec import Op
from backend.ops.values import float64
from backend.quantized import Array
from backend.tensor import Param, Tensor, overlap
from backend.views import Shape


class Recurrence(NamedTuple):
    """For each token, with a head's state `S` as a matrix of values by keys:

        S = S * decay + outer(value, key) + outer(S @ probe, recall)
        y = S @ query

    `state` is `(sequences, heads, values, keys)`, and the rest `(sequences, tokens, heads, size)`.
    """

    state: Array
    query: Array
    key: Array
    value: Array
    decay: Array  # its size may be 1
    probe: Array | None = None
    recall: Array | None = None
    bonus: Array | None = None  # if given, y = (earlier S + outer(value, bonus)) @ query
    stored_by_key: bool = False  # the op takes and gives each matrix transposed

    def carried(self, state: Array, token: int) -> Array:
        """What a token leaves of any number of rows of the state, before its value is added."""
        kept: Array = state * self.decay[:, token, :, None]
        if self.probe is not None and self.recall is not None:
            kept += (state @ self.probe[:, token, :, :, None]) * self.recall[:, token, :, None]
        return kept

    def stored(self, states: list[Array], count: int) -> Array:
        """The last `count` states as the op gives them."""
        latest_first = np.concatenate(states[::-1][:count])
        return latest_first.swapaxes(-1, -2) if self.stored_by_key else latest_first

    def outputs(self, snapshots: int) -> tuple[Array, Array]:
        y, states = np.empty_like(self.value), [self.state]
        for token in range(y.shape[1]):
            value = self.value[:, token, :, :, None]
            read = state = self.carried(states[-1], token)
            state += value * self.key[:, token, :, None]
            if self.bonus is not None:
                read = states[-1] + value * self.bonus[:, token, :, None]
            y[:, token] = (read @ self.query[:, token, :, :, None])[..., 0]
            states = [*states[-snapshots:], state]
        return y, self.stored(states[1:], snapshots)


# By op: from a node and its sources in float64, the recurrence that it runs.
RECURRENCES: dict[str, Callable[..., Recurrence]] = {}


def recurrence_of(node: Tensor, *sources: Array | None) -> Recurrence:
    wide = (x if x is None or x.dtype.kind == "i" else float64(x) for x in sources)
    return RECURRENCES[node.op](node, *wide)


def snapshots_of(node: Tensor) -> int:
    count = node.params.get("snapshots", 1)
    assert isinstance(count, int)
    return count


def recurrent_op(name: str, sources: str, terms: Callable[..., Recurrence]) -> Op:
    def reference(node: Tensor, *inputs: Array | None) -> tuple[Array, Array]:
        return recurrence_of(node, *inputs).outputs(snapshots_of(node))

    RECURRENCES[name] = terms
    return Op(name, tuple(sources.split()), reference, in_place=("state",))


def token_rows(name: str, x: Tensor) -> Shape:
    """The shape `(sequences, tokens, heads, size)` of `x`."""
    shape = floats(name, x, 4)
    checks.fixed(name, x, 2, 3)
    checks.shape_rule(name, x, all(shape[1:]), "it must have a token, a head and an element")
    return shape


def recurrent_nodes(
    op: Op, sources: dict[str, Tensor | None], values: str, out: Any, **params: Param
) -> tuple[Tensor, ...]:
    """The nodes for `y`, which is like the source named `values`, and for the new state."""
    v, state = sources[values], sources["state"]
    assert v is not None and state is not None
    count = v.shape[0]
    if "snapshots" in params:
        snapshots = checks.count("snapshots", params["snapshots"], 1, checks.INT32_MAX)
        params["snapshots"] = snapshots
        if snapshots > 1:
            sequences, tokens = checks.fixed(values, v, 0, 1)
            count = sequences * min(snapshots, tokens)
    # Only the new state may replace the old, and only if each sequence reads its own.
    targets = out if isinstance(out, tuple) else ()
    if any(overlap(state, y) for y in (targets if sources.get("ids") else targets[:1])):
        sources["state"] = state.copy()
    results = [(F32, v.shape), (F32, (count, *state.shape[1:]))]
    return op.nodes(dense_rows(*(sources[name] for name in op.sources)), results, out, **params)
