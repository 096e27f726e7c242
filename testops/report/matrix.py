"""`support` over several backends: a row for each op and its types, a column for each backend."""

import re
from collections import defaultdict

lazy from tabulate import tabulate

from testops.check import Status
from testops.report.model import Report

_TYPE_PARAMETER = re.compile(r"\btype\w*=(\w+)")


def _cell(statuses: list[Status]) -> str:
    supported = statuses.count(Status.OK)
    if Status.FAIL in statuses:
        return "FAIL"
    if all(status is Status.SKIPPED for status in statuses):
        return "skipped"
    if supported in (0, len(statuses)):
        return "yes" if supported else "no"
    return f"{supported}/{len(statuses)}"


class MatrixReport(Report):
    def finish(self) -> None:
        sections = self.run.sections
        groups: dict[tuple[str, str], list[list[Status]]]
        groups = defaultdict(lambda: [[] for _ in sections])
        for column, section in enumerate(sections):
            for row in section.rows:
                types = " ".join(_TYPE_PARAMETER.findall(row.params))
                groups[row.op, types][column].append(row.status)
        table = [
            [op, types, len(columns[0]), *cells]
            for (op, types), columns in sorted(groups.items())
            if set(cells := [_cell(column) for column in columns]) != {"no"}
            or not self.run.hide_unsupported
        ]
        headers = ["Op", "Types", "Cases", *(section.backend for section in sections)]
        print(tabulate(table, headers, tablefmt="github"), file=self.out)
