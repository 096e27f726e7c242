"""Adds an op to testops from outside the package: `weight * (a - b) ** 2`.

python -m testops test --load examples/new_op.py -b ggml:CPU -o SQUARED_ERROR
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import backend
from testops import extend

F32 = backend.dtype("f32")


# What it computes


def reference(node: backend.Tensor, a: Any, b: Any) -> Any:
    return node.params["weight"] * np.subtract(a, b, dtype=np.float64) ** 2


SQUARED_ERROR = extend.Op("SQUARED_ERROR", ("a", "b"), reference)


def node(a: backend.Tensor, b: backend.Tensor, weight: float, out: Any) -> backend.Tensor:
    extend.checks.shape_rule("b", b, b.shape == a.shape, f"it must be a's {a.shape}")
    return SQUARED_ERROR.node((a, b), a.dtype, a.shape, out, weight=weight)


def squared_error(a: Any, b: Any, weight: float = 1.0, out: Any = None) -> Any:
    return extend.call(node, (a, b), (weight,), out)


# How ggml builds it. A fork would declare its own constructor here.

extend.declare("tensor ggml_sqr(context, tensor); tensor ggml_scale(context, tensor, float);")


@extend.builds("SQUARED_ERROR")
def build(call: extend.Call, a: extend.GgmlOperand, b: extend.GgmlOperand) -> extend.Built:
    difference = call.context.sub(extend.dense(a, F32), extend.dense(b, F32))
    return call.context.scale(call.context.sqr(difference), call.params["weight"]), F32


# Its cases, and what counts as right


class SquaredError(extend.Rowwise):
    name = "SQUARED_ERROR"
    params = (
        extend.Type("type", "f32"),
        extend.Ints("ne", (10, 5, 4, 3)),
        extend.Float("weight", 1.0),
    )
    variants = ({}, {"weight": 0.3})

    def inputs(self, case: extend.Case) -> dict[str, extend.Operand]:
        return dict.fromkeys("ab", extend.tensor(case.type, *case.ne))

    def graph(
        self, case: extend.Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        return [squared_error(x["a"], x["b"], case.weight, out["out"])]


extend.register(SquaredError())
# The difference's rounding counts twice, and the square's and the weight's once each.
extend.tolerate("SQUARED_ERROR", lambda trial: 4 * extend.U32 * extend.magnitude(trial.expected[0]))
