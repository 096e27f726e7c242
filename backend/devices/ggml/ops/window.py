"""Ops over sliding windows: convolutions, pooling and resizing."""
