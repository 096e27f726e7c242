"""A map of where an output is wrong."""

import io
import textwrap

import numpy as np
from PIL import Image, ImageDraw

from testops.spec.values import Array

_CELLS = 160  # at most, each way, so that a single wrong element stays visible
_SIDE, _MARGIN, _LINE = 640, 16, 14
# The largest error of each class, as a multiple of the element's bound.
_LEGEND = (
    (0.1, (225, 234, 244), "under a tenth of the bound"),
    (1.0, (140, 175, 215), "within the bound"),
    (10.0, (250, 160, 40), "up to 10 times the bound"),
    (np.finfo(float).max, (200, 30, 30), "over 10 times"),
    (np.inf, (0, 0, 0), "not finite, or not the exact value"),
)


def _worst_of_blocks(excess: Array) -> Array:
    for axis, extent in enumerate(excess.shape):
        cells = min(extent, _CELLS)
        excess = np.maximum.reduceat(excess, np.arange(cells) * extent // cells, axis)
    return excess


def error_map(excess: Array, title: str) -> bytes:
    """A PNG of each element's error over its bound. The last axis runs across, the rest down."""
    table = excess.reshape(-1, excess.shape[-1] if excess.ndim else 1)
    limits, colours, _ = zip(*_LEGEND, strict=True)
    pixels = np.array(colours, np.uint8)[np.array(limits).searchsorted(_worst_of_blocks(table))]
    height = min(_SIDE, 24 * len(pixels))
    lines = [
        *textwrap.wrap(title, 110),
        f"shape {list(excess.shape)}: {table.shape[0]} rows down, {table.shape[1]} columns across",
    ]
    top = _MARGIN + _LINE * (len(lines) + 1)
    size = (_SIDE + 2 * _MARGIN, top + height + _LINE * len(_LEGEND) + 2 * _MARGIN)
    image = Image.new("RGB", size, "white")
    cells = Image.fromarray(pixels).resize((_SIDE, height), Image.Resampling.NEAREST)
    image.paste(cells, (_MARGIN, top))
    draw = ImageDraw.Draw(image)
    for i, line in enumerate(lines):
        draw.text((_MARGIN, _MARGIN + _LINE * i), line, "black")
    for i, (_, colour, meaning) in enumerate(_LEGEND):
        y = top + height + _MARGIN + _LINE * i
        draw.rectangle((_MARGIN, y + 1, _MARGIN + 10, y + 11), colour)
        draw.text((_MARGIN + 16, y), meaning, "black")
    png = io.BytesIO()
    image.save(png, "PNG")
    return png.getvalue()
