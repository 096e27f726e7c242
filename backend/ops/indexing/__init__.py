"""Ops that take or give indices."""

from backend.ops.indexing.argmax import argmax
from backend.ops.indexing.gather import gather
from backend.ops.indexing.get_rows import get_rows
from backend.ops.indexing.scatter_max import scatter_max
from backend.ops.indexing.sort import argsort, top_k

__all__ = ["argmax", "argsort", "gather", "get_rows", "scatter_max", "top_k"]
