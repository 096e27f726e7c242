"""Ops that move or convert values, and compute nothing."""

from backend.ops.movement.copy import cast, cont, dup, quantize, set_rows
from backend.ops.movement.join import arange, concat, full_like, tile
from backend.ops.movement.padding import pad, roll
from backend.ops.movement.regions import (
    add_window,
    diag_embed,
    set_window,
    tril,
    triu,
    win_part,
    win_unpart,
)

__all__ = [
    "add_window",
    "arange",
    "cast",
    "concat",
    "cont",
    "diag_embed",
    "dup",
    "full_like",
    "pad",
    "quantize",
    "roll",
    "set_rows",
    "set_window",
    "tile",
    "tril",
    "triu",
    "win_part",
    "win_unpart",
]
