"""What a run is made of: cases, and case strings that cannot be run."""

from dataclasses import dataclass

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

    def __str__(self) -> str:
        return self.text


Entry = Case | Unrunnable
