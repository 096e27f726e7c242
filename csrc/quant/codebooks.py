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
    element = np.arange(cells.shape[1])
    entries = (cells << element % 2 * 8 + element // 2 * bits).sum(axis=1)
    yield f"\nstatic const _Alignas(CACHE_LINE) uint16_t {name}_entries[] = {{"
    yield _numbers(entries) + "};"
    zero, levels = 0, [0] * 16
    if min(type.grid_map) > 0:  # magnitudes, whose signs the block holds
        zero = 16 if max(type.grid_map) < 16 else 64
        for cell, magnitude in enumerate(type.grid_map):
            at = cell << 4 - bits
            levels[at : at + 2] = zero + magnitude, zero - magnitude
        yield f"enum {{ {name.upper()}_ZERO = {zero} }};"
    yield f"static const codebook {name}_book = {{{name}_entries, {len(entries)}, {bits}, {{"
    yield _numbers(levels) + "}};"


def header() -> str:
    names = ("iq1_s", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s")
    return "\n".join([_HEAD, *(line for name in names for line in _codebook(name))])


if __name__ == "__main__":
    print(header())
