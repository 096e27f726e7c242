"""What a run found, in the form that every report reads."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import TextIO

from testops.check import Status
from testops.judging.cause import Cause
from testops.judging.timing import Timing
from testops.spec.entry import Malformed


def printable(text: str) -> str:
    """XML and SQL cannot hold every control character, and a terminal would obey some."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def malformed_count(lines: Sequence[Malformed]) -> str:
    return f"{counted(len(lines), 'malformed case')} did not run" if lines else ""


@dataclass(frozen=True)
class Speed:
    timing: Timing
    flops: int  # of one run; 0 for an op that is rated in bytes
    nbytes: int

    @property
    def rate(self) -> float:
        """Flops, or else bytes, a second."""
        return (self.flops or self.nbytes) / self.timing.seconds


class Change(StrEnum):
    """How a case stands to the baseline."""

    NEW = "new failures"
    LOST = "lost support"
    FIXED = "fixed"
    GAINED = "newly supported"
    DECLINED = "failed before, and now declined"
    KNOWN = "failing as before"

    @property
    def is_regression(self) -> bool:
        return self in (Change.NEW, Change.LOST)


@dataclass(frozen=True)
class Row:
    """One case on one backend."""

    backend: str
    case: str
    status: Status
    message: str = ""
    details: tuple[str, ...] = ()
    nmse: float | None = None
    seconds: float = 0.0
    speed: Speed | None = None
    rivals: tuple[Row, ...] = ()  # the same case on each --vs backend, and in a saved run
    cause: Cause | None = None
    upstream_passes: bool | None = None
    size: int = 0  # bytes in a failing case's operands, by which the smallest is chosen
    bundle: Path | None = None
    change: Change | None = None
    # False where it is testops that cannot put the case to the device, or that made it too odd.
    is_devices_answer: bool = True

    @property
    def op(self) -> str:
        return self.case.partition("(")[0]

    @property
    def params(self) -> str:
        return self.case.partition("(")[2].removesuffix(")")

    @property
    def ran(self) -> bool:
        return self.status in (Status.OK, Status.FAIL)

    @property
    def is_alarm(self) -> bool:
        """Whether it fails the run."""
        return self.change.is_regression if self.change else self.status is Status.FAIL

    def with_details(self, *lines: str) -> Row:
        return replace(self, details=(*self.details, *lines))


@dataclass
class Section:
    """One backend's part of a run."""

    backend: str
    description: str
    rows: list[Row] = field(default_factory=list)

    def counts(self) -> Counter[Status]:
        return Counter(row.status for row in self.rows)


@dataclass
class Run:
    mode: str
    seed: int
    sections: list[Section]
    cold: bool = False
    hide_unsupported: bool = False
    interrupted: bool = False
    malformed: Sequence[Malformed] = ()
    quiet: bool = False
    has_baseline: bool = False

    def shows(self, row: Row) -> bool:
        is_hidden = self.quiet or (self.hide_unsupported and row.status is Status.NOT_SUPPORTED)
        return row.is_alarm or not is_hidden

    def problem(self, section: Section) -> str:
        """Why this backend's part counts as a failure, or nothing."""
        counts = section.counts()
        ran = counts[Status.OK] + counts[Status.FAIL]
        changes = Counter(row.change for row in section.rows)
        if changes[Change.NEW] or changes[Change.LOST]:
            new, lost = (
                counted(changes[Change.NEW], "new failure"),
                counted(changes[Change.LOST], "case"),
            )
            return f"{new} and {lost} no longer supported on {section.backend}"
        if counts[Status.FAIL] and not self.has_baseline:
            return f"{counts[Status.FAIL]} of {ran} cases failed on {section.backend}"
        if ran or (self.mode == "support" and counts[Status.NOT_SUPPORTED]):
            return ""
        skipped = len(section.rows)
        return f"no case ran on {section.backend}: {skipped} selected, {skipped} skipped"


class Report:
    """Hears of a run as it goes. The run already holds each row that `add` is given."""

    def __init__(self, run: Run, out: TextIO) -> None:
        self.run = run
        self.out = out

    def start(self) -> None:
        """Before the first backend."""

    def begin(self, section: Section) -> None:
        """Before a backend's first row."""

    def add(self, section: Section, row: Row) -> None:
        """For each row that is not hidden."""

    def end(self, section: Section) -> None:
        """After a backend's last row, also when the run was interrupted."""

    def finish(self) -> None:
        """After the last backend."""
