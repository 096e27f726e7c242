"""The end of a backend's part on the console: failures by op and cause, and what changed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from testops.check import Status
from testops.judging.cause import Cause
from testops.report.model import Change, Row, counted

FAILURES, CHANGES = "Failures by op and cause, worst first:", "Since the baseline:"
_MAX_LISTED = 20  # of each kind of change for the better


def _upstream(rows: Sequence[Row]) -> str:
    verdicts = [row.upstream_passes for row in rows if row.upstream_passes is not None]
    if not verdicts:
        return ""
    if len(set(verdicts)) > 1:
        return f"; upstream's check would pass {sum(verdicts)} of them"
    verb, cases = "pass" if verdicts[0] else "fail", "it" if len(rows) == 1 else "them"
    return f"; upstream's check would {verb} {cases}"


def failures(rows: Sequence[Row]) -> Iterator[str]:
    groups: dict[tuple[Cause, str], list[Row]] = defaultdict(list)
    for row in rows:
        if row.status is Status.FAIL and row.change is not Change.KNOWN:
            groups[row.cause or Cause.WRONG, row.op].append(row)
    if groups:
        yield from ("", FAILURES)
    for cause, op in sorted(groups, key=lambda key: (list(Cause).index(key[0]), -len(groups[key]))):
        group = groups[cause, op]
        example = min(group, key=lambda row: (row.size, len(row.case)))
        yield f"  {op}: {cause}, in {counted(len(group), 'case')}{_upstream(group)}"
        yield f"    {example.case}"
        yield f"      {example.message}"
        if cause is Cause.AFTER_OTHERS:  # the example alone would pass
            yield from (f"      {line}" for line in example.details if line.startswith("repeat: "))


def changes(rows: Sequence[Row]) -> Iterator[str]:
    yield from ("", CHANGES)
    for change in Change:
        cases = [row.case for row in rows if row.change is change]
        if cases or change is not Change.DECLINED:
            yield f"  {change}: {len(cases)}"
        limit = 0 if change is Change.KNOWN else len(cases) if change.is_regression else _MAX_LISTED
        yield from (f"    {case}" for case in cases[:limit])
        if 0 < limit < len(cases):
            yield f"    and {len(cases) - limit} more, which --output json lists"
