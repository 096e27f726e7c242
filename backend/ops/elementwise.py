"""ADD, SUB, MUL, DIV and SCALE."""

from collections.abc import Callable
from typing import Any

import numpy as np

from backend.dtypes import FLOATS, I32
from backend.eager import call
from backend.errors import InvalidValue
from backend.ops import checks
from backend.ops.spec import Op
from backend.ops.values import float64, with_rank
from backend.quantized import Array
from backend.tensor import Tensor


def add(a: Any, b: Any, *, out: Any = None) -> Any:
    """`a + b` in the type of `a`, or of `out`. Broadcasts as NumPy does; `b` may also repeat."""
    return _binary(ADD, a, b, out)


def sub(a: Any, b: Any, *, out: Any = None) -> Any:
    """`a - b`, with the rules of `add`."""
    return _binary(SUB, a, b, out)


def mul(a: Any, b: Any, *, out: Any = None) -> Any:
    """`a * b`, with the rules of `add`."""
    return _binary(MUL, a, b, out)


def div(a: Any, b: Any, *, out: Any = None) -> Any:
    """`a / b`, with the rules of `add`, for float types."""
    return _binary(DIV, a, b, out)


def scale(x: Any, scale: float, bias: float = 0.0, *, out: Any = None) -> Any:
    """`x * scale + bias`."""
    return call(_build_scale, (x,), (scale, bias), out)


def _scalar(name: str, value: float, other: Any) -> Array:
    integral = isinstance(value, int) and str(getattr(other, "dtype", "")) in ("i32", "int32")
    try:
        return np.array(value, np.int32 if integral else np.float32)
    except OverflowError:
        raise InvalidValue(f"{name} is {value}; it must fit in 32 bits") from None


def _binary(op: Op, a: Any, b: Any, out: Any) -> Any:
    if isinstance(b, (int, float)):
        b = _scalar("b", b, a)
    if isinstance(a, (int, float)):
        a = _scalar("a", a, b)
    return call(_build_binary, (a, b), (op,), out)


def _build_binary(a: Tensor, b: Tensor, op: Op, out: Any) -> Tensor:
    checks.operand("a", a, FLOATS if op is DIV else (*FLOATS, I32))
    types = (I32,) if a.dtype is I32 else FLOATS
    checks.operand("b", b, types)
    shape = checks.broadcast(a.shape, b.shape)
    checks.repeats_into("b", b, b.shape, shape)
    dtype = b.dtype if b.ndim and not a.ndim else a.dtype
    if out is not None and out.dtype in types:
        dtype = out.dtype
    return op.node((a.broadcast_to(shape), b), dtype, shape, out)


def _build_scale(x: Tensor, scale: Any, bias: Any, out: Any) -> Tensor:
    checks.operand("x", x, FLOATS)
    scale, bias = checks.number("scale", scale), checks.number("bias", bias)
    return SCALE.node((x,), x.dtype, x.shape, out, scale=scale, bias=bias)


def _binary_op(name: str, function: Callable[[Array, Array], Array]) -> Op:
    def reference(node: Tensor, a: Array, b: Array) -> Array:
        wide = np.int64 if node.dtype is I32 else np.float64
        b = with_rank(b.astype(wide), a.ndim)
        repeats = [whole // n if n > 1 else 1 for whole, n in zip(a.shape, b.shape, strict=True)]
        return function(a.astype(wide), np.tile(b, repeats))

    return Op(name, ("a", "b"), reference, in_place=("a", "b"))


def _scale_reference(node: Tensor, x: Array) -> Array:
    return np.asarray(float64(x) * node.params["scale"] + node.params["bias"])


ADD = _binary_op("ADD", np.add)
SUB = _binary_op("SUB", np.subtract)
MUL = _binary_op("MUL", np.multiply)
DIV = _binary_op("DIV", np.divide)
SCALE = Op("SCALE", ("x",), _scale_reference, in_place=("x",))
