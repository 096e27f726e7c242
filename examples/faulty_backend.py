"""A backend with a typical fault, which docs/testing.md uses to show a failure report."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import backend

LANES = 16


class Faulty:
    name = "FAULTY"

    def supports_op(self, node: backend.Tensor) -> bool:
        return node.op == "SCALE" and node.dtype.name == "f32"

    def compute(self, node: backend.Tensor, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        y = inputs[0] * node.params["scale"] + node.params["bias"]
        # The fault: what is left of a row after its whole vectors goes through f16.
        tail = y.shape[-1] // LANES * LANES
        y[..., tail:] = y[..., tail:].astype(np.float16)
        outputs[0][...] = y
