"""Ops over sliding windows: convolutions, pooling and resizing."""

__all__: list[str] = []
