"""CPU: the float64 NumPy references, rounded once. It is the fallback, and takes every node but
one that needs a quantizer's search."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from backend import arrays, codecs
from backend.device import Refusal
from backend.ops.spec import OPS, reference
from backend.ops.values import rounded
from backend.tensor import Tensor


def _keeps_bytes(node: Tensor) -> bool:
    source = node.sources[0] if node.op in ("CPY", "CONT", "DUP", "CONCAT") else None
    return source is not None and source.dtype is node.dtype


def _as_in_this_run(node: Tensor, inputs: Sequence[Any], outputs: Sequence[Any]) -> Tensor:
    """The node with real sizes, so that no reference can take an extent for its bound."""
    real, *extra = (y.with_shape(a.shape) for y, a in zip(node.outputs, outputs, strict=True))
    real.sources = tuple(
        x and x.with_shape(a.shape) for x, a in zip(node.sources, inputs, strict=True)
    )
    real.extra_outputs = tuple(extra)
    return real


class Cpu:
    name = "CPU"

    def supports_op(self, node: Tensor) -> bool | Refusal:
        encodes = node.dtype.is_block and not _keeps_bytes(node)
        if encodes and node.dtype.name not in codecs.ENCODED:
            return Refusal(f"only {', '.join(codecs.ENCODED)} can be encoded, not {node.dtype}")
        return True

    def compute(self, node: Tensor, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        if _keeps_bytes(node):
            target = arrays.raw(outputs[0])  # quantizing a block again could change it
            parts = [arrays.raw(x) for x in inputs if x is not None]
            if node.op == "CONCAT":
                np.concatenate(parts, -1 - node.params["dim"], target)
            else:
                target[...] = parts[0].reshape(target.shape)
            return
        if node.varies or any(x and x.varies for x in node.sources):
            node = _as_in_this_run(node, inputs, outputs)
        writes = OPS[node.op].writes
        results = reference(node, [*inputs, *outputs] if writes else inputs)
        where = writes(*inputs) if writes else ...
        for result, output, like in zip(results, outputs, node.outputs, strict=True):
            arrays.raw(output)[where] = rounded(result[where], like.dtype)
