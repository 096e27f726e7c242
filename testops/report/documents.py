"""JSON and JUnit XML: one document, written when the run ends."""

import json
import math
from typing import Any
lazy from xml.etree import ElementTree

from testops.check import Status
from testops.report.model import Report, Row, Run, printable

FORMAT = "testops-report"
VERSION = 1


def _row_object(row: Row) -> dict[str, Any]:
    result: dict[str, Any] = {
        "backend": row.backend,
        "op": row.op,
        "case": row.case,
        "status": row.status.value,
        "message": row.message,
        "details": row.details,
        "nmse": row.nmse if row.nmse is not None and math.isfinite(row.nmse) else None,
    }
    if row.cause:
        result |= {"cause": row.cause.name.lower(), "upstream_passes": row.upstream_passes}
    if row.change:
        result["change"] = row.change.name.lower()
    if speed := row.speed:
        result |= {
            "seconds": speed.timing.seconds,
            "spread": speed.timing.spread,
            "runs": speed.timing.runs,
            "flops": speed.flops,
            "bytes": speed.nbytes,
        }
    if row.rivals:
        result["vs"] = [_row_object(rival) for rival in row.rivals]
    return result


def json_text(run: Run) -> str:
    backends = []
    for section in run.sections:
        counts = section.counts()
        summary = {status.value: counts[status] for status in Status}
        backends.append(
            {"name": section.backend, "description": section.description, "summary": summary}
        )
    rows = [row for section in run.sections for row in section.rows if run.shows(row)]
    document = {
        "format": FORMAT,
        "version": VERSION,
        "mode": run.mode,
        "seed": run.seed,
        "cold": run.cold,
        "interrupted": run.interrupted,
        "malformed": [{"place": line.place, "reason": line.reason} for line in run.malformed],
        "backends": backends,
        "results": [_row_object(row) for row in rows],
    }
    return json.dumps(document, indent=1) + "\n"


class JsonReport(Report):
    def finish(self) -> None:
        self.out.write(json_text(self.run))


def _test_case(row: Row) -> ElementTree.Element:
    element = ElementTree.Element(
        "testcase",
        classname=printable(f"{row.backend}.{row.op}"),
        name=printable(row.case),
        time=f"{row.speed.timing.seconds if row.speed else row.seconds:.6f}",
    )
    if row.is_alarm:
        failure = ElementTree.SubElement(element, "failure", message=printable(row.message))
        failure.text = "\n".join(map(printable, row.details))
    elif row.status is not Status.OK:
        reason = printable(f"{row.change or row.status}: {row.message}")
        ElementTree.SubElement(element, "skipped", message=reason)
    return element


def _malformed_suite(run: Run) -> ElementTree.Element:
    count = str(len(run.malformed))
    suite = ElementTree.Element("testsuite", name="malformed", tests=count, errors=count)
    for line in run.malformed:
        element = ElementTree.SubElement(suite, "testcase", name=printable(line.place))
        ElementTree.SubElement(element, "error", message=printable(line.reason))
    return suite


class JunitReport(Report):
    def finish(self) -> None:
        root = ElementTree.Element("testsuites", name="testops")
        for section in self.run.sections:
            rows = [row for row in section.rows if self.run.shows(row)]
            suite = ElementTree.SubElement(
                root,
                "testsuite",
                name=printable(section.backend),
                tests=str(len(rows)),
                failures=str(sum(row.is_alarm for row in rows)),
                errors="0",
                skipped=str(sum(row.status is not Status.OK and not row.is_alarm for row in rows)),
                time=f"{sum(row.seconds for row in rows):.6f}",
            )
            suite.extend(map(_test_case, rows))
        if self.run.malformed:
            root.append(_malformed_suite(self.run))
        ElementTree.indent(root)
        print(ElementTree.tostring(root, "us-ascii", xml_declaration=True).decode(), file=self.out)
