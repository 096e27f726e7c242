"""Timings saved by `perf --save`: the JSON report of that run."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from testops.check import Status
from testops.errors import UsageError
from testops.files.text import read_versioned
from testops.judging.timing import Timing
from testops.report import documents
from testops.report.model import Row, Speed


def _number(result: dict[str, Any], key: str, low: float = 0) -> Any:
    value = result[key]
    if type(value) not in (int, float) or not low <= value <= 2**63:
        raise ValueError(f"{key} is {value!r:.20}")
    return value


def _speed(result: dict[str, Any]) -> Speed:
    runs, flops, nbytes = (int(_number(result, key)) for key in ("runs", "flops", "bytes"))
    timing = Timing(_number(result, "seconds", 1e-12), _number(result, "spread"), runs)
    return Speed(timing, flops, nbytes)


class SavedTimings:
    def __init__(self, path: Path) -> None:
        document = read_versioned(path, documents.FORMAT, documents.VERSION)
        self._suffix = ", cold" if document.get("cold") else ""
        self._speeds: dict[str, dict[str, Speed]] = {}  # by case, then by backend
        try:
            for result in document["results"]:
                if "seconds" in result:
                    self._speeds.setdefault(result["case"], {})[result["backend"]] = _speed(result)
        except (KeyError, TypeError, ValueError) as error:
            raise UsageError(f"{path} is damaged: {type(error).__name__}: {error}") from None
        if not self._speeds:
            raise UsageError(f"{path} holds no timings; write it with perf --save")

    def beside(self, row: Row) -> Row:
        """The row with one more rival: its saved timing, on the same backend if there is one."""
        if not row.speed:
            return row
        speeds = self._speeds.get(row.case)
        if speeds:
            name = row.backend if row.backend in speeds else next(iter(speeds))
            saved = Row(f"saved {name}{self._suffix}", row.case, Status.OK, speed=speeds[name])
        else:
            saved = Row("saved", row.case, Status.SKIPPED, "that run did not time this case")
        return replace(row, rivals=(*row.rivals, saved))
