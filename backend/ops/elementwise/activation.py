"""SILU and GELU, and their gated forms SWIGLU and GEGLU."""

import math
from typing import Any

import numpy as np

from backend.dtypes import FLOATS
from backend.eager import call
from backend.ops import checks
from backend.ops.spec import Op
from backend.ops.values import float64
from backend.quantized import Array
from backend.tensor import MAX_RANK, Tensor
from backend.typing import In, Out, T


def silu(x: In[T], *, out: Out[T] = None) -> T:
    """`x * sigmoid(x)`."""
    return call(_build, (x,), (SILU,), out)


def gelu(x: Any, *, out: Any = None) -> Any:
    """GELU in its tanh form, as in ggml."""
    return call(_build, (x,), (GELU,), out)


def swiglu(gate: Any, up: Any = None, *, swapped: bool = False, out: Any = None) -> Any:
    """`silu(gate) * up`. Without `up`, they are the two halves of each row of `gate`."""
    return call(_build_gated, (gate, up), (SWIGLU, swapped), out)


def geglu(gate: Any, up: Any = None, *, swapped: bool = False, out: Any = None) -> Any:
    """`gelu(gate) * up`, with the rules of `swiglu`."""
    return call(_build_gated, (gate, up), (GEGLU, swapped), out)


def _build(x: Tensor, op: Op, out: Any) -> Tensor:
    checks.operand("x", x, FLOATS)
    return op.node((x,), x.dtype, x.shape, out)


def _build_gated(gate: Tensor, up: Tensor | None, op: Op, swapped: Any, out: Any) -> Tensor:
    checks.operand("gate", gate, FLOATS, (1, MAX_RANK))
    if up is None:
        half, odd = divmod(gate.shape[-1], 2)
        checks.shape_rule("gate", gate, not odd, "without up, its last axis must be even")
        gate, up = gate[..., :half], gate[..., half:]
    checks.operand("up", up, (gate.dtype,))
    checks.shape_rule("up", up, up.shape == gate.shape, f"it must be gate's {gate.shape}")
    sources = (up, gate) if checks.flag("swapped", swapped) else (gate, up)
    return op.node(sources, gate.dtype, gate.shape, out)


def _silu(node: Tensor, x: Array) -> Any:
    values = float64(x)
    return values / (1 + np.exp(-values))


def _gelu(node: Tensor, x: Array) -> Any:
    # (1 + tanh(u)) / 2 is sigmoid(2u), which keeps its precision far below zero.
    values = float64(x)
    u = math.sqrt(2 / math.pi) * values * (1 + 0.044715 * values * values)
    return values / (1 + np.exp(-2 * u))


def _gated(name: str, activation: Op) -> Op:
    def reference(node: Tensor, gate: Array, up: Array) -> Any:
        return activation.reference(node, gate) * float64(up)

    return Op(name, ("gate", "up"), reference, in_place=("gate", "up"))


SILU = Op("SILU", ("x",), _silu, in_place=("x",))
GELU = Op("GELU", ("x",), _gelu, in_place=("x",))
SWIGLU = _gated("SWIGLU", SILU)
GEGLU = _gated("GEGLU", GELU)
