"""An earlier run's JSON report, against which only what got worse counts as a failure."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from testops.case import CaseError, parse
from testops.check import Status
from testops.errors import UsageError
from testops.files.fields import Field
from testops.files.text import read_versioned
from testops.judging.cause import Cause
from testops.report import documents
from testops.report.model import Change, Row
from testops.spec.entry import Entry

# An OK of these modes does not say that the answer is right.
_OWN_MEANING = ("support", "grad")


class Earlier(NamedTuple):
    status: Status
    cause: str | None  # absent from the reports of 0.1.0, as is the next
    upstream_passes: bool | None


def _earlier(result: Field) -> Earlier:
    status = result.member("status")
    if status.of(str) not in list(Status):
        status.must_be(f"one of {', '.join(Status)}")
    cause, upstream = result.get("cause"), result.get("upstream_passes")
    passes = upstream.of(bool) if upstream else None
    return Earlier(Status(status.value), cause.of(str) if cause else None, passes)


def _canonical(text: str) -> str:
    try:
        return str(parse(text))
    except CaseError:
        return text


def _is_worse(row: Row, before: Earlier) -> bool:
    """A case that was slightly off must not hide a new crash, or garbage."""
    crashes_now = row.cause is Cause.CRASH and before.cause not in (None, Cause.CRASH.name.lower())
    was_slight = before.cause == Cause.MARGINAL.name.lower() and before.upstream_passes
    return crashes_now or bool(was_slight and row.upstream_passes is False)


def _change(row: Row, before: Earlier | None) -> Change | None:
    was = before and before.status
    if row.status is Status.FAIL:
        is_known = before and was is Status.FAIL and not _is_worse(row, before)
        return Change.KNOWN if is_known else Change.NEW
    if row.status is Status.OK:
        return {Status.FAIL: Change.FIXED, Status.NOT_SUPPORTED: Change.GAINED}.get(
            was or row.status
        )
    return {Status.OK: Change.LOST, Status.FAIL: Change.DECLINED}.get(was or row.status)


class Baseline:
    def __init__(self, path: Path, mode: str) -> None:
        self._path = path
        document = Field(read_versioned(path, documents.FORMAT, documents.VERSION), str(path))
        earlier_mode = document.member("mode").of(str)
        if mode != earlier_mode and {mode, earlier_mode}.intersection(_OWN_MEANING):
            raise UsageError(f"{path} is a report of {earlier_mode:.20}, so no baseline for {mode}")
        self._results: dict[str, dict[str, Earlier]] = {}  # by backend, then by case
        for result in document.member("results").items():
            name, case = (result.member(key).of(str) for key in ("backend", "case"))
            cases = self._results.setdefault(name, {})
            if case not in cases or cases[case].status is not Status.FAIL:
                cases[case] = _earlier(result)
        self._respelled: dict[str, dict[str, Earlier]] = {}

    def name_for(self, backend: str) -> str:
        """The only backend of a report stands for any, which compares two devices."""
        if backend in self._results or len(self._results) <= 1:
            return backend if backend in self._results else next(iter(self._results), backend)
        raise UsageError(f"{self._path} has {', '.join(self._results):.200}, but not {backend}")

    def _find(self, backend: str, entry: Entry) -> Earlier | None:
        name = self.name_for(backend)
        cases = self._results.get(name, {})
        if found := cases.get(entry.spelling):
            return found
        if name not in self._respelled:  # which takes seconds, so only when it is needed
            self._respelled[name] = {_canonical(text): each for text, each in cases.items()}
        return self._respelled[name].get(str(entry))

    def compared(self, entry: Entry, row: Row) -> Row:
        return replace(row, change=_change(row, self._find(row.backend, entry)))
