"""Ops that work element by element."""

from backend.ops.elementwise.activation import geglu, gelu, silu, swiglu
from backend.ops.elementwise.arithmetic import add, div, mul, scale, sub

__all__ = ["add", "div", "geglu", "gelu", "mul", "scale", "silu", "sub", "swiglu"]
