"""Judging a node or a graph against the references, and timing it."""
