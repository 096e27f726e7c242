"""What a backend says stays text in every report."""

import csv
import io
import sqlite3
from xml.etree import ElementTree

import pytest

from testops.check import Status
from testops.report.documents import JunitReport
from testops.report.model import Row, Run, Section
from testops.report.tables import CsvReport, SqlReport


def written(kind, name):
    row = Row(name, "ADD(type=f32)", Status.SKIPPED, name)
    section = Section(name, name, [row])
    report = kind(Run("test", 0, [section]), io.StringIO())
    report.start()
    report.add(section, row)
    report.finish()
    return report.out.getvalue()


@pytest.mark.parametrize("name", ["=1+1", "+1", "-1", "@SUM(A1)", " =1"])
def test_no_csv_cell_is_a_formula(name):
    [row] = csv.DictReader(io.StringIO(written(CsvReport, name)))
    assert row["backend_name"] == f"'{name}"


def test_control_characters_break_neither_sql_nor_xml():
    name, shown = "it's\0 <设备>\x1b", r"it's\x00 <设备>\x1b"
    database = sqlite3.connect(":memory:")
    database.executescript(written(SqlReport, name))
    assert database.execute("SELECT backend_name FROM test_backend_ops").fetchall() == [(shown,)]
    assert ElementTree.fromstring(written(JunitReport, name))[0].get("name") == shown
