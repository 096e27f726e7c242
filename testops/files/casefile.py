"""Case strings as people have them: a list, a pasted log, or upstream's CSV."""

import csv
import re
from collections.abc import Iterator

from testops.case import parse
from testops.cases import RECORDS
from testops.errors import UsageError
from testops.spec.entry import Entry, Unrunnable
from testops.spec.params import CaseError, CaseTooLarge, UnknownName, UnknownParameter

_COLOUR = re.compile(r"\x1b\[[0-9;]*+[A-Za-z]|(?:\^\[)?\[[0-9][0-9;]{0,16}m")
_KNOWN_OP = "|".join(RECORDS)
_OP = r"[A-Z][A-Z0-9_]*+"
_SETTING = r"\s*+\w++\s*+=(?!=)"
# Wide enough to catch a damaged case, but not `GGML_ASSERT(a == b)` or `Xeon(R)`.
_CASE = re.compile(
    rf"""(?<!\w)(?: (?:{_KNOWN_OP}) \(
                  | (?i:{_KNOWN_OP}) \s*+ \( (?={_SETTING})
                  | {_OP} \( (?={_SETTING}|\):)
                ) [^)]*+ \)?""",
    re.VERBOSE,
)
_CSV_HEADER = re.compile(r'op_(?:name|params)"? *+([,;\t])', re.IGNORECASE)


class _Columns:
    """Finds cases in CSV rows: by the last header, or else where upstream puts them."""

    def __init__(self) -> None:
        self._delimiter, self._op, self._params = ",", 1, 2
        self._has_header = False

    def _fields(self, line: str, delimiter: str) -> list[str]:
        row = csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True)
        return [field.strip() for field in next(row, [])]

    def case(self, line: str) -> str | None:
        if header := _CSV_HEADER.search(line):
            names = self._fields(line.lower(), header[1])
            if "op_name" in names and "op_params" in names:
                self._delimiter, self._has_header = header[1], True
                self._op, self._params = (names.index("op_name"), names.index("op_params"))
                return None
        fields = self._fields(line, self._delimiter)
        if len(fields) <= max(self._op, self._params):
            return None
        op, params = fields[self._op], fields[self._params]
        is_op = re.fullmatch(_OP, op) or op.upper() in RECORDS
        has_settings = re.match(_SETTING, params)
        if not (has_settings and (is_op or self._has_header)) and not (is_op and line[0] == '"'):
            return None
        cut_short = line.count('"') % 2
        return f"{op}({params}" + ("" if cut_short else ")")


def _case_texts(text: str) -> Iterator[tuple[int, str, bool]]:
    """Each case with its line number, and whether that line only mentions a failure again."""
    columns = _Columns()
    in_recap = False
    for number, line in enumerate(re.split(r"\r\n?|\n", _COLOUR.sub("", text)), 1):
        found = _CASE.findall(line)
        if not found and len(line) < csv.field_size_limit() and (row := columns.case(line)):
            found = [row]
        in_recap = "Failing tests:" in line or (in_recap and bool(found or not line.strip()))
        for case_text in found:
            yield number, case_text, in_recap or "-m testops" in line


def read_entries(text: str, origin: str) -> list[Entry]:
    entries: list[Entry] = []
    seen: set[Entry] = set()
    for number, case_text, is_recap in _case_texts(text):
        entry: Entry
        try:
            entry = parse(case_text)
        except (UnknownName, UnknownParameter, CaseTooLarge) as error:
            entry = Unrunnable(case_text, str(error))
        except CaseError as error:
            entry = Unrunnable(case_text, f"unknown op {case_text.partition('(')[0]}")
            if entry.op in RECORDS:
                raise UsageError(f"{origin}, line {number}: {error}") from None
        if not (is_recap and entry in seen):
            entries.append(entry)
            seen.add(entry)
    if not entries:
        raise UsageError(f"{origin} holds no case strings, such as SOFT_MAX(type=f32,...)")
    return entries


def holds_cases(text: str) -> bool:
    return bool(_CASE.search(text))
