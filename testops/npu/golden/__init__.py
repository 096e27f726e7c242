"""Golden folders: a case's inputs and its right answer, as the raw files that a board reads."""

from testops.npu.golden.command import main

__all__ = ["main"]
