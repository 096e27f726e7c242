"""Bar charts of timings. matplotlib is optional."""

import io
import textwrap
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

lazy from matplotlib.figure import Figure
lazy from matplotlib.patches import Patch

from testops.errors import UsageError
from testops.files.text import check_writable

_SUFFIXES = (".png", ".svg", ".pdf")
_MAX_INCHES = 300  # a taller PNG is past matplotlib's limit


class Bar(NamedTuple):
    value: float
    spread: float  # as a share of the value


class Panel(NamedTuple):
    unit: str
    groups: Mapping[str, Mapping[str, Bar]]  # by label, then by contender
    marks: Sequence[float] = ()  # vertical lines


def check_path(path: Path, overwrite: bool) -> None:
    """Raises, before a long run, what would keep its chart from being written."""
    if path.suffix.lower() not in _SUFFIXES:
        raise UsageError(f"{path}: a chart's name ends in {', '.join(_SUFFIXES)}")
    if not find_spec("matplotlib"):
        raise UsageError("a chart needs matplotlib: pip install matplotlib")
    check_writable(path, overwrite=overwrite)


def draw(title: str, panels: Sequence[Panel], suffix: str) -> bytes:
    names = [name for panel in panels for bars in panel.groups.values() for name in bars]
    colours = {name: f"C{i}" for i, name in enumerate(dict.fromkeys(names))}
    heights = [0.7 + len(panel.groups) * max(0.3, 0.11 * len(colours)) for panel in panels]
    figure = Figure((11, min(sum(heights) + 0.8, _MAX_INCHES)), layout="constrained")
    column = figure.subplots(len(panels), squeeze=False, height_ratios=heights)[:, 0]
    for axes, panel in zip(column, panels, strict=True):
        for position, bars in enumerate(panel.groups.values()):
            step = 0.8 / len(bars)
            drawn = axes.barh(
                [position - 0.4 + step * (i + 0.5) for i in range(len(bars))],
                [bar.value for bar in bars.values()],
                step,
                xerr=[bar.value * bar.spread for bar in bars.values()],
                color=[colours[name] for name in bars],
                error_kw={"linewidth": 0.6},
            )
            axes.bar_label(drawn, fmt="%.4g", fontsize=6, padding=2)
        for mark in panel.marks:
            axes.axvline(mark, color="grey", linewidth=0.8, linestyle="--")
        labels = [textwrap.fill(label, 80) for label in panel.groups]
        axes.set_yticks(range(len(labels)), labels, fontsize=7)
        axes.set_ylim(len(labels) - 0.5, -0.5)
        axes.set_xlabel(panel.unit)
    figure.suptitle(title)
    patches = [Patch(color=colour, label=name) for name, colour in colours.items()]
    figure.legend(handles=patches, loc="outside lower center", ncols=4)
    image = io.BytesIO()
    figure.savefig(image, format=suffix[1:].lower())
    return image.getvalue()
