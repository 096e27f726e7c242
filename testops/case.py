"""Case strings as test-backend-ops prints them: `SOFT_MAX(type=f32,ne=[16,16,1,1],...)`."""

import re
from typing import Any

from testops.cases import pypto  # noqa: F401 (it and its package register the records)
from testops.ggml_nodes import cases as node_cases
from testops.spec.params import (
    BadSyntax,
    CaseError,
    CaseTooLarge,
    MalformedCase,
    UnknownName,
    UnknownParameter,
)
from testops.spec.record import KNOWN, Case

__all__ = [
    "Case",
    "CaseError",
    "CaseTooLarge",
    "MalformedCase",
    "UnknownName",
    "UnknownParameter",
    "parse",
]

MAX_LENGTH = 4096
_CALL = re.compile(r"([A-Za-z]\w*) ?\( ?(.*?) ?\)", re.ASCII)
_ITEM = r"(?:[^][()=]|\[[^][()=]*+\])"  # of a list, which may hold lists
_SETTING = re.compile(
    rf"""([A-Za-z_]\w*+)
         (?: \s?=\s?? ( \[{_ITEM}*+\] | (?:\+=|[^][(),=\s])++(?!\s?=) | (?=,|$|\s\w++\s?=) ) )?
         (?: \s?,\s?(?=.) | \s | $ )""",
    re.ASCII | re.VERBOSE,
)


def parse(text: str, *, keep_spelling: bool = False) -> Case:
    """Reads a case string, whatever its spacing and letter case. What it omits is the default.

    The case's `spelling` has the parameters as they were written. A string that only leaves some
    out is spelled in full, unless `keep_spelling`.
    """
    if node_cases.is_meant(text):
        return node_cases.parse(text)
    if len(text) > MAX_LENGTH:
        raise BadSyntax(f"a case string has at most {MAX_LENGTH} characters")
    call = _CALL.fullmatch(re.sub(r" ?\| ?", "|", " ".join(text.split())))
    if not call:
        raise BadSyntax("expected OP(name=value,...)")
    record = KNOWN.get(call[1].upper())
    if record is None:
        raise UnknownName("op", call[1])

    written = _settings(call[2])
    settings = record.translate({name.lower(): value or "" for name, value in written.items()})
    if unknown := [name for name in settings if name.lower() not in record.spellings]:
        as_written = {name.lower(): name for name in written}
        names = ", ".join(as_written.get(name, name) for name in unknown)
        raise UnknownParameter(f"the meaning of {record.name}'s {names} is not known")
    params: dict[str, Any] = {}
    for name, value in settings.items():
        for param in record.spellings[name.lower()]:
            if param.name in params:
                raise BadSyntax(f"{param.name} is given twice")
            params[param.name] = param.read(value)
    case = record.checked(params)
    spelled = [_spelled(case, name, value) for name, value in written.items()]
    is_abridged = all(f",{setting}," in f",{case.vars}," for setting in spelled)
    if keep_spelling or not is_abridged:
        case.spelling = f"{case.op}({','.join(spelled)})"
    return case


def _settings(body: str) -> dict[str, str | None]:
    """Each name with its value, or with None if it stands alone. Spaces serve as commas."""
    settings: dict[str, str | None] = {}
    names = set()
    position = 0
    while position < len(body):
        setting = _SETTING.match(body, position)
        if not setting:
            raise BadSyntax(f"expected name=value at {body[position : position + 30]!r}")
        name, value = setting.groups()
        if name.lower() in names:
            raise BadSyntax(f"{name} is given twice")
        names.add(name.lower())
        settings[name] = value and re.sub(r"(?<=[\[,]) | (?=[],])", "", value).replace(" ", ",")
        position = setting.end()
    return settings


def _spelled(case: Case, name: str, value: str | None) -> str:
    """A setting as it was written, but in its proper letter case."""
    record, key = case.record, name.lower()
    name = next((n for n in (*record.signature, *record.aliases) if n.lower() == key), name)
    if value is None:
        return name
    proper = (param.format(case.params[param.name]) for param in record.spellings.get(key, ()))
    return f"{name}={next((text for text in proper if text.lower() == value.lower()), value)}"
