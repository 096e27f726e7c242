"""CSV and SQL, with the columns and values of test-backend-ops."""

import csv
import string
import sys
from datetime import UTC, datetime

from testops.check import Status
from testops.report.model import Report, Row, Section, counted, printable

_SQL_COLUMNS = {
    "test_time": "TEXT",
    "build_commit": "TEXT",
    "backend_name": "TEXT",
    "op_name": "TEXT",
    "op_params": "TEXT",
    "test_mode": "TEXT",
    "supported": "INTEGER",
    "passed": "INTEGER",
    "error_message": "TEXT",
    "time_us": "REAL",
    "flops": "REAL",
    "bandwidth_gb_s": "REAL",
    "memory_kb": "INTEGER",
    "n_runs": "INTEGER",
    "device_description": "TEXT",
    "backend_reg_name": "TEXT",
}
_CSV_COLUMNS = (
    "backend_name",
    "op_name",
    "op_params",
    "test_mode",
    "supported",
    "error_message",
    "backend_reg_name",
)


def _error_message(mode: str, row: Row) -> str:
    if mode == "support":
        return "yes" if row.status is Status.OK else "no"
    return {
        Status.OK: "",
        Status.FAIL: "test failed",
        Status.NOT_SUPPORTED: "not supported",
        Status.SKIPPED: f"skipped: {row.message}",
    }[row.status]


def _family(backend: str) -> str:
    """The column of upstream's table: `Vulkan` for ggml:Vulkan0."""
    if backend.startswith("ggml:"):
        backend = backend.split(":")[1]
    return backend.rstrip(string.digits)


def _fields(mode: str, section: Section, row: Row) -> dict[str, str]:
    support = mode == "support"
    seconds = flops = bandwidth = 0.0
    if speed := row.speed:
        seconds = speed.timing.seconds
        flops = speed.flops / seconds
        bandwidth = 0.0 if speed.flops else speed.nbytes / seconds / 2**30
    return {
        "test_time": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
        "build_commit": "unknown",  # what upstream prints outside a git checkout
        "backend_name": row.backend,
        "op_name": row.op,
        "op_params": row.params,
        "test_mode": mode if mode in ("perf", "support") else "test",
        "supported": f"{row.status is Status.OK if support else row.ran:d}",
        "passed": f"{row.status is Status.OK:d}",
        "error_message": _error_message(mode, row),
        "time_us": f"{seconds * 1e6:f}",
        "flops": f"{flops:f}",
        "bandwidth_gb_s": f"{bandwidth:f}",
        "memory_kb": str(speed.nbytes >> 10 if speed else 0),
        "n_runs": str(speed.timing.runs if speed else 0),
        "device_description": section.description if support else "",
        "backend_reg_name": _family(row.backend) if support else "",
    }


def _cell(text: str) -> str:
    """A spreadsheet takes some cells for formulas, even in quotes, unless an apostrophe leads."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _literal(text: str) -> str:
    return "'" + printable(text).replace("'", "''") + "'"


class CsvReport(Report):
    def start(self) -> None:
        self._writer = csv.DictWriter(
            self.out,
            _CSV_COLUMNS,
            extrasaction="ignore",
            quoting=csv.QUOTE_ALL,
            lineterminator="\n",
        )
        self._writer.writeheader()

    def finish(self) -> None:
        rows = (row for section in self.run.sections for row in section.rows)
        if left_out := sum(not row.is_devices_answer for row in rows):
            about = "that only testops, or a parameter of its own, rules out"
            print(f"testops: no row for {counted(left_out, 'case')} {about}", file=sys.stderr)

    def add(self, section: Section, row: Row) -> None:
        if not row.is_devices_answer:  # upstream's table takes every row but a "yes" for a "no"
            return
        for one in (row, *row.rivals):
            fields = _fields(self.run.mode, section, one)
            self._writer.writerow({name: _cell(value) for name, value in fields.items()})


class SqlReport(Report):
    def start(self) -> None:
        columns = ",\n".join(f"  {name} {kind}" for name, kind in _SQL_COLUMNS.items())
        print(f"CREATE TABLE IF NOT EXISTS test_backend_ops (\n{columns}\n);\n", file=self.out)

    def add(self, section: Section, row: Row) -> None:
        for one in (row, *row.rivals):
            fields = _fields(self.run.mode, section, one)
            names = ", ".join(fields)
            values = ", ".join(map(_literal, fields.values()))
            print(f"INSERT INTO test_backend_ops ({names}) VALUES ({values});", file=self.out)
