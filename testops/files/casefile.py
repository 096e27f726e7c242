"""Case strings as people have them: a list, a pasted log, or a CSV or Markdown table."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from testops.case import MAX_LENGTH, parse
from testops.cases import RECORDS
from testops.errors import UsageError
from testops.files.rows import OP, SETTING, Table
from testops.spec.entry import Entry, Malformed, Reading, Unrunnable
from testops.spec.params import BadSyntax, CaseError, CaseTooLarge, MalformedCase
from testops.spec.record import KNOWN

_COLOUR = re.compile(r"\x1b\[[0-9;]*+[A-Za-z]|(?:\^\[)?\[[0-9][0-9;]{0,16}m")
_MARKDOWN_ESCAPE = re.compile(r"\\(?=[][_|()])")
_CALL = re.compile(r"(?<!\w)([A-Za-z]\w*+)(\s*+)\(((?:[^()\w]|\w++(?!\())*+)(\)?)", re.ASCII)
_RESULT = re.compile(r"\):\s*+(?:OK|FAIL|not supported|(?:NOT )?SUPPORTED|\d++ runs)")
_HEADLESS = re.compile(rf"=[^\s()=]*+{_RESULT.pattern}")  # the end of a case, with its result
_MARGIN = re.compile(r"(?:\d{4}-\d\d-\d\dT\S++)?[\s>]*+")  # of a CI log or a quoted reply
_CONTINUATION = re.compile(r"[][\w\s,=.|+-]*+(?:\)|$)")
_SUMMARY = re.compile("Failures by op and cause|Since the baseline")  # of our own console
_MAX_WRAPS = 8


class _Found(NamedTuple):
    text: str | None  # None for what only looks like a case
    has_result: bool = False  # so some release of test-backend-ops could build it


def _calls(line: str) -> Iterator[_Found]:
    """Wide enough to catch a damaged case, but not `GGML_ASSERT(a == b)` or `Xeon(R)`."""
    for call in _CALL.finditer(line):
        op, gap, body, closing = call.groups()
        has_result = bool(_RESULT.match(line, call.end() - 1))
        is_op = bool(re.fullmatch(OP, op)) and not gap
        if re.match(SETTING, body):
            if is_op or op.upper() in RECORDS:
                yield _Found(call[0].rstrip(), has_result)
        elif is_op and has_result:
            yield _Found(call[0], has_result)
        elif is_op and op in RECORDS:
            cut_short = call.end() == len(line) and not closing and re.fullmatch(r"\w*\s*", body)
            is_case = cut_short or not body or ("=" in body and "{" not in body)
            yield _Found(call[0].rstrip() if is_case else None)


def _parses(line: str) -> bool:
    """Whether the case that ends this line can be read."""
    try:
        parse([*_calls(line)][-1].text or "")
    except CaseError:
        return False
    return True


def _unwrapped(line: str, following: Sequence[str]) -> tuple[str, int]:
    """A line with the rest of a case that runs over its end, and how many more lines that took."""
    if following and (name := re.search(r"(?<!\w)[A-Z][A-Z0-9_]*+$", line)):
        tail = re.match(r"(\w*+)\(", following[0])
        if tail and name[0] + tail[1] in RECORDS:
            return line + following[0], 1
    if line.rfind("(") <= line.rfind(")") or not any(found.text for found in _calls(line)):
        return line, 0
    pieces = [line]
    for piece in (_MARGIN.sub("", each, 1) for each in following):
        if not (part := _CONTINUATION.match(piece)):
            break
        pieces.append(part[0])
        if part[0].endswith(")"):
            # A terminal breaks a line anywhere; an editor breaks it at a space, which it drops.
            tight, loose = "".join(pieces), " ".join(pieces)
            joined = loose if not _parses(tight) and _parses(loose) else tight
            return joined + piece[part.end() :], len(pieces) - 1
    return line, 0


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Numbered lines, each case whole on one of them."""
    plain = _MARKDOWN_ESCAPE.sub("", _COLOUR.sub("", text))
    lines = [line.rstrip(" ") for line in re.split(r"\r\n?|\n", plain)]
    position = 0
    while position < len(lines):
        line, number, taken = lines[position], position + 1, 1
        position += 1
        while taken and len(line) < MAX_LENGTH:
            line, taken = _unwrapped(line, lines[position : position + _MAX_WRAPS])
            position += taken
        yield number, line


def _found(text: str) -> Iterator[tuple[int, _Found, bool]]:
    """Each case with its line number, and whether that line only mentions a failure again."""
    table = Table()
    in_recap = in_summary = False
    for number, line in _lines(text):
        found = list(_calls(line))
        if not found and (row := table.case(line)):
            found = [_Found(row, has_result=True)]
        elif not found and _HEADLESS.search(line):
            found = [_Found(line.strip())]
        in_recap = "Failing tests:" in line or (in_recap and bool(found or not line.strip()))
        in_summary = bool(_SUMMARY.search(line)) or (in_summary and "Backend " not in line)
        for each in found:
            yield number, each, in_recap or in_summary or "-m testops" in line


def _entry(text: str, has_result: bool, place: str) -> Entry | Malformed:
    try:
        return parse(text, keep_spelling=True)
    except CaseTooLarge as error:
        return Unrunnable(text, str(error))
    except MalformedCase as error:
        op = text.partition("(")[0].strip()
        if text.endswith(")") and op.upper() not in KNOWN:
            return Unrunnable(text, f"unknown op {op:.60}")
        if has_result and not isinstance(error, BadSyntax):
            return Unrunnable(text, f"not modelled: {error}")
        reason = str(error) if text.endswith(")") else "the case is cut off"
        return Malformed(place, op.upper() if re.fullmatch(r"\w+", op) else "", reason)
    except CaseError as error:
        return Unrunnable(text, str(error))


def read(text: str, origin: str) -> Reading:
    reading = Reading()
    seen: set[Entry] = set()
    for number, (case_text, has_result), is_recap in _found(text):
        place = f"{origin}, line {number}"
        if case_text is None:
            reading.passed_over.append(place)
        elif isinstance(entry := _entry(case_text, has_result, place), Malformed):
            reading.malformed.append(entry)
        elif not (is_recap and entry in seen):
            reading.entries.append(entry)
            seen.add(entry)
    if not reading.entries and not reading.malformed:
        raise UsageError(f"{origin} holds no case strings, such as SOFT_MAX(type=f32,...)")
    return reading


def holds_cases(text: str) -> bool:
    return any(found.text for found in _calls(text))
