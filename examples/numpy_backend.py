"""A whole backend. Check it: python -m testops test -b examples/numpy_backend.py:Mine -o SCALE"""

from collections.abc import Sequence
from typing import Any

import numpy as np

import backend


@backend.register
class Mine:
    name = "MINE"

    def supports_op(self, node: backend.Tensor) -> bool | backend.Refusal:
        if node.op != "SCALE":
            return backend.Refusal("it only scales")
        return node.dtype.name == "f32" or backend.Refusal("it only takes f32")

    def compute(self, node: backend.Tensor, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        outputs[0][...] = inputs[0] * node.params["scale"] + node.params["bias"]


if __name__ == "__main__":
    x = backend.input("x", (2, 4), "float32")
    plan = backend.compile(backend.soft_max(backend.scale(x, 0.5)), backends=["MINE", "SIM0"])
    print(plan.explain())
    print(plan.run(x=np.arange(8, dtype=np.float32).reshape(2, 4)))
