"""CPU: the float64 NumPy references, rounded once. It takes every node, so it is the fallback."""

from collections.abc import Sequence
from typing import Any

from backend import arrays
from backend.ops.spec import OPS, reference
from backend.ops.values import rounded
from backend.tensor import Tensor


class Cpu:
    name = "CPU"

    def supports_op(self, node: Tensor) -> bool:
        return True

    def compute(self, node: Tensor, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        if node.op == "CPY" and inputs[0].dtype == outputs[0].dtype:
            target = arrays.raw(outputs[0])  # quantizing a block again could change it
            target[...] = arrays.raw(inputs[0]).reshape(target.shape)
            return
        writes = OPS[node.op].writes
        results = reference(node, [*inputs, *outputs] if writes else inputs)
        where = writes(*inputs) if writes else ...
        for result, output, like in zip(results, outputs, node.outputs, strict=True):
            arrays.raw(output)[where] = rounded(result[where], like.dtype)
