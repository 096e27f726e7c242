"""Ops that carry a state from token to token."""

__all__: list[str] = []
