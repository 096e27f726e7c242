"""Ops that move or convert values, and compute nothing."""

from backend.ops.movement.copy import cast, quantize, set_rows

__all__ = ["cast", "quantize", "set_rows"]
