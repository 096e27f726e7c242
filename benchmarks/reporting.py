"""What the benchmarks' reports have in common."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tabulate import tabulate


def markdown(rows: Sequence[Sequence[Any]], headers: Sequence[str]) -> str:
    """Aligned for a terminal, and compact for a document."""
    table = tabulate(rows, headers, tablefmt="github", disable_numparse=True)
    return table if sys.stdout.isatty() else re.sub(r"(?<= ) +|(?<=---)-+", "", table)


def times(ratio: float | None) -> str:
    return f"{ratio:.2f}x" if ratio else ""


def section(title: str, *parts: str) -> None:
    print(f"\n### {title}", *filter(None, parts), sep="\n\n", flush=True)


def cpu_name() -> str:
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return found[1] if found else "Unnamed CPU"
