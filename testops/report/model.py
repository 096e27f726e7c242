"""What a run found, in the form that every report reads."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TextIO

from testops.check import Status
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
    rivals: tuple["Row", ...] = ()  # the same case on each --vs backend, and in a saved run

    @property
    def op(self) -> str:
        return self.case.partition("(")[0]

    @property
    def params(self) -> str:
        return self.case.partition("(")[2].removesuffix(")")

    @property
    def ran(self) -> bool:
        return self.status in (Status.OK, Status.FAIL)

    def with_details(self, *lines: str) -> "Row":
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

    def shows(self, row: Row) -> bool:
        return not (self.hide_unsupported and row.status is Status.NOT_SUPPORTED)

    def problem(self, section: Section) -> str:
        """Why this backend's part counts as a failure, or nothing."""
        counts = section.counts()
        ran = counts[Status.OK] + counts[Status.FAIL]
        if counts[Status.FAIL]:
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
