"""Prints codebooks.h, from the tables in the `gguf` package. codebook.h explains the layout.

python csrc/quant/codebooks.py > csrc/quant/codebooks.h
"""

import textwrap
from collections.abc import Iterable, Iterator

import numpy as np
from gguf import quants

_HEAD = """/* Written by codebooks.py. */
#pragma once

#include "quant/codebook.h"

/* clang-format off */"""


def _numbers(values: Iterable[int]) -> str:
    indent = "    "
    text = ", ".join(map(str, values))
    return textwrap.fill(text, 100, initial_indent=indent, subsequent_indent=indent)


def _codebook(name: str) -> Iterator[str]:
    type = getattr(quants, name.upper())
    type.init_grid()
    cells = np.searchsorted(type.grid_map, type.grid[0, 0])
    bits = int(cells.max()).bit_length()
    signed = min(type.grid_map) < 0
    place = 3 if signed else 4 - bits  # for codes that count eighths, or to index `levels`
    element = np.arange(cells.shape[1])
    narrow = cells << element % 2 * 8 + element // 2 * bits
    wide = cells << element % 4 * 8 + np.where(element < 4, place, 6)
    yield f"\nstatic const _Alignas(CACHE_LINE) book_entry {name}_entries[] = {{"
    yield from ("#if VEC_GATHERS_U16", _numbers(narrow.sum(axis=1)))
    yield from ("#else", _numbers(wide.sum(axis=1)), "#endif", "};")
    zero, levels = 0, [0] * 16
    if not signed:  # magnitudes, whose signs the block holds
        zero = max(16, *type.grid_map)  # no larger, since it bounds sums of products
        for cell, magnitude in enumerate(type.grid_map):
            at = cell << place
            levels[at : at + 2] = zero + magnitude, zero - magnitude
        yield f"enum {{ {name.upper()}_ZERO = {zero} }};"
    yield f"static const codebook {name}_book = {{{name}_entries, {len(cells)}, {bits}, {place}, {{"
    yield _numbers(levels) + "}};"


def header() -> str:
    names = ("iq1_s", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s")
    return "\n".join([_HEAD, *(line for name in names for line in _codebook(name))])


if __name__ == "__main__":
    print(header())
