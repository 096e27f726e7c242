"""Cases in the rows of a table, which has an op in one column and its parameters in another."""

import csv
import re
from typing import NamedTuple

from testops.cases import RECORDS

OP = r"[A-Z][A-Z0-9_]*+"
SETTING = r"\s*+\w++\s*+=(?!=)"
# The names in test-backend-ops' CSV, and in the Markdown of upstream's compare-llama-bench.py
_HEADINGS = {"op_name": "op", "ggml op": "op", "op_params": "params", "op parameters": "params"}
_HEADER = re.compile(rf'(?:{"|".join(_HEADINGS)})["*]*+ *+([,;\t|])', re.IGNORECASE)
_BAR = re.compile(r"(?<=[\s`])\||\|(?![a-z])|(?<![a-z])\|")  # not that of `bilinear|antialias`


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter == "|":
        # Without padding, the bar between an op and its parameters is told by the op's capitals.
        return [cell.strip(" \t`*") for cell in _BAR.split(line)]
    row = csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True)
    return [cell.strip() for cell in next(row, [])]


def _is_op(cell: str) -> bool:
    return bool(re.fullmatch(OP, cell)) or cell.upper() in RECORDS


class _Header(NamedTuple):
    delimiter: str
    op: int  # its column
    params: int
    width: int


class Table:
    """Reads rows by the last header, or else takes an op that stands just before parameters."""

    def __init__(self) -> None:
        self._header: _Header | None = None

    def case(self, line: str) -> str | None:
        """The row as a case string, which lacks its `)` if the row is cut off."""
        if len(line) >= csv.field_size_limit():
            return None
        if header := _HEADER.search(line):
            names = [_HEADINGS.get(cell.lower()) for cell in _cells(line, header[1])]
            if "op" in names and "params" in names:
                self._header = _Header(
                    header[1], names.index("op"), names.index("params"), len(names)
                )
                return None
        if self._header and (text := self._by_header(line, self._header)):
            return text
        for delimiter in filter(line.__contains__, "|\t;,"):
            cells = _cells(line, delimiter)
            for column in range(1, len(cells)):
                if _is_op(cells[column - 1]) and re.match(SETTING, cells[column]):
                    return _text(line, delimiter, cells, column - 1, column)
        return None

    def _by_header(self, line: str, header: _Header) -> str | None:
        delimiter, op, params, width = header
        cells = _cells(line, delimiter)
        is_quoted = line.startswith('"')
        if len(cells) <= max(op, params):
            return "(" if is_quoted and line.count('"') % 2 else None
        if re.match(SETTING, cells[params]) or (is_quoted and _is_op(cells[op])):
            text = _text(line, delimiter, cells, op, params)
            may_be_cut = params + 1 == len(cells) < width and not line.endswith('"')
            return text.removesuffix(")") if may_be_cut else text
        return None


def _text(line: str, delimiter: str, cells: list[str], op: int, params: int) -> str:
    after = cells[params + 1 :]
    if delimiter == "|":
        is_whole = bool(after)
    else:  # without their quotes, the parameters would end at their first comma
        is_whole = not (re.match(SETTING, after[0]) if after else line.count('"') % 2)
    return f"{cells[op]}({cells[params]}" + ")" * is_whole
