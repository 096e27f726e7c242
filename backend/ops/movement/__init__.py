"""Ops that move or convert values, and compute nothing."""

from backend.ops.movement.copy import cast, cont, dup, quantize, set_rows

__all__ = ["cast", "cont", "dup", "quantize", "set_rows"]
