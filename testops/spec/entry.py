"""What a run is made of: cases, and case strings that cannot be run."""

from dataclasses import dataclass, field

from testops.spec.record import Case


@dataclass(frozen=True)
class Unrunnable:
    """A case that is reported as skipped, since testops cannot know what it should give."""

    text: str
    reason: str

    @property
    def op(self) -> str:
        return self.text.partition("(")[0].strip().upper()

    @property
    def vars(self) -> str:
        return self.text.partition("(")[2].removesuffix(")")

    @property
    def spelling(self) -> str:
        return self.text

    def __str__(self) -> str:
        return self.text


Entry = Case | Unrunnable


@dataclass(frozen=True)
class Malformed:
    """A part of a file that was meant as a case and cannot be read as one."""

    place: str
    op: str  # empty if even that is lost
    reason: str

    def __str__(self) -> str:
        return f"{self.place}: {self.reason}"


@dataclass
class Reading:
    """What files hold, or the part of it that a run selects."""

    entries: list[Entry] = field(default_factory=list)
    malformed: list[Malformed] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)  # places that only look like a case
