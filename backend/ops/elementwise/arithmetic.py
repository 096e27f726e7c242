"""ADD, SUB, MUL, DIV and SCALE."""

from collections.abc import Callable
from typing import Any

import numpy as np

from backend.dtypes import FLOATS
from backend.eager import call
from backend.ops import checks
from backend.ops.spec import Op
from backend.ops.values import float64, with_rank
from backend.quantized import Array
from backend.tensor import Tensor


def add(a: Any, b: Any, *, out: Any = None) -> Any:
    """`a + b` in the type of `a`, or of `out`. Broadcasts as NumPy does; `b` may also repeat."""
    return call(_build_binary, (_real("a", a), _real("b", b)), (ADD,), out)


def sub(a: Any, b: Any, *, out: Any = None) -> Any:
    """`a - b`, with the rules of `add`."""
    return call(_build_binary, (_real("a", a), _real("b", b)), (SUB,), out)


def mul(a: Any, b: Any, *, out: Any = None) -> Any:
    """`a * b`, with the rules of `add`."""
    return call(_build_binary, (_real("a", a), _real("b", b)), (MUL,), out)


def div(a: Any, b: Any, *, out: Any = None) -> Any:
    """`a / b`, with the rules of `add`."""
    return call(_build_binary, (_real("a", a), _real("b", b)), (DIV,), out)


def scale(x: Any, scale: float, bias: float = 0.0, *, out: Any = None) -> Any:
    """`x * scale + bias`."""
    return call(_build_scale, (x,), (scale, bias), out)


def _real(name: str, x: Any) -> Any:
    """A Python number as an f32 scalar."""
    if isinstance(x, (int, float)):
        return np.array(x if isinstance(x, float) else checks.number(name, x), np.float32)
    return x


def _build_binary(a: Tensor, b: Tensor, op: Op, out: Any) -> Tensor:
    checks.operand("a", a, FLOATS)
    checks.operand("b", b, FLOATS)
    shape = checks.broadcast(a.shape, b.shape)
    checks.repeats_into("b", b, b.shape, shape)
    dtype = checks.out_type(out, b.dtype if b.ndim and not a.ndim else a.dtype, FLOATS)
    return op.node((a.broadcast_to(shape), b), dtype, shape, out)


def _build_scale(x: Tensor, scale: Any, bias: Any, out: Any) -> Tensor:
    checks.operand("x", x, FLOATS)
    scale, bias = checks.number("scale", scale), checks.number("bias", bias)
    return SCALE.node((x,), x.dtype, x.shape, out, scale=scale, bias=bias)


def _binary_op(name: str, function: Callable[[Array, Array], Array]) -> Op:
    def reference(node: Tensor, a: Array, b: Array) -> Array:
        b = with_rank(float64(b), a.ndim)
        repeats = [whole // n if n > 1 else 1 for whole, n in zip(a.shape, b.shape, strict=True)]
        return function(float64(a), np.tile(b, repeats))

    return Op(name, ("a", "b"), reference, in_place=("a", "b"))


def _scale_reference(node: Tensor, x: Array) -> Array:
    return np.asarray(float64(x) * node.params["scale"] + node.params["bias"])


ADD = _binary_op("ADD", np.add)
SUB = _binary_op("SUB", np.subtract)
MUL = _binary_op("MUL", np.multiply)
DIV = _binary_op("DIV", np.divide)
SCALE = Op("SCALE", ("x",), _scale_reference, in_place=("x",))
