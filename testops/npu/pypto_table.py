"""PyPTO's CSV case files, turned into the entries of its JSON ones."""

import csv
import io
import json
import re
from pathlib import Path
from typing import Any

from testops.errors import UsageError

_HEADER = re.compile(r"(?=.*\bcase_name\b)(?=.*\binput_shape\b).*?([,;\t])")
_COLUMNS = ("shape", "dtype", "format", "datarange", "trans")  # after input_ and output_


def is_table(text: str) -> bool:
    return bool(_HEADER.match(text.lstrip()[:1000]))


def _values(cell: str) -> Any:
    """A cell's items, such as `[1, 2], [3]` or `fp32, fp16`; or its text if it has none."""

    def quoted(word: re.Match[str]) -> str:
        text = word[0].lower()
        return text if text in ("true", "false") else json.dumps(word[0])

    try:
        return json.loads("[" + re.sub(r"(?<![\w.])-?[A-Za-z]\w*", quoted, cell) + "]")
    except ValueError, RecursionError:
        return [cell]


def _tensors(row: dict[str, Any], side: str) -> list[dict[str, Any]]:
    shapes, types, formats, ranges, _ = (row.pop(f"{side}_{name}", []) for name in _COLUMNS)
    types, formats = (
        [*each[0]] if each and isinstance(each[0], list) else each for each in (types, formats)
    )
    tensors = [{"shape": shape} for shape in shapes]
    ends = [
        dict(zip(("min", "max"), r, strict=False)) if isinstance(r, list) else r for r in ranges
    ]
    for key, values in {"dtype": types, "format": formats, "data_range": ends}.items():
        for tensor, value in zip(tensors, values, strict=False):
            tensor[key] = value
    return tensors


def _single(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else values or None


def document(text: str, origin: str) -> dict[str, Any]:
    """The operation is in a column of its own, or else starts the file's name."""
    header = _HEADER.match(text.lstrip())
    assert header
    try:
        rows = list(csv.DictReader(io.StringIO(text.lstrip(), newline=""), delimiter=header[1]))
    except csv.Error as error:
        raise UsageError(f"{origin} is not valid CSV: {error}") from None
    entries = []
    for cells in rows:
        named = {key.strip(): (cell or "").strip() for key, cell in cells.items() if key}
        if not any(named.values()):
            continue
        operation = named.pop("operation", "") or Path(origin).stem.partition("_st_")[0]
        entry: dict[str, Any] = {"case_name": named.pop("case_name", None), "operation": operation}
        row = {key: _values(cell) for key, cell in named.items()}
        if operation.upper() == "MATMUL":
            flags = zip(("transA", "transB"), row.get("input_trans", ()), strict=False)
            row |= {key: [flag] for key, flag in flags}
        entry |= {f"{side}_tensors": _tensors(row, side) for side in ("input", "output")}
        entry |= {key: _single(row.pop(key, [])) for key in ("view_shape", "tile_shape")}
        entries.append(entry | {"params": {key: _single(values) for key, values in row.items()}})
    return {"test_cases": entries}
