"""Case strings as test-backend-ops prints them: `SOFT_MAX(type=f32,ne=[16,16,1,1],...)`."""

import re
from typing import Any

from testops.cases import RECORDS
from testops.spec.params import (
    CaseError,
    CaseTooLarge,
    MalformedCase,
    UnknownName,
    UnknownParameter,
)
from testops.spec.record import Case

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
_CALL = re.compile(r"([A-Za-z]\w*)\((.*)\)", re.ASCII)
_SETTING = re.compile(r"([A-Za-z_]\w*)(?:=(\[[^][()=]*\]|[^][(),=]+))?(?:,(?=.)|$)", re.ASCII)


def parse(text: str) -> Case:
    """Reads a case string, whatever its spacing and letter case. What it omits is the default."""
    if len(text) > MAX_LENGTH:
        raise MalformedCase(f"a case string has at most {MAX_LENGTH} characters")
    call = _CALL.fullmatch(re.sub(r"\s*([][(),=])\s*", r"\1", " ".join(text.split())))
    if not call:
        raise MalformedCase("expected OP(name=value,...)")
    record = RECORDS.get(call[1].upper())
    if record is None:
        raise UnknownName("op", call[1])

    params: dict[str, Any] = {}
    unknown = []
    for name, value in _settings(call[2]):
        targets = record.spellings.get(name.lower(), ())
        if not targets:
            unknown.append(name)
        for param in targets:
            if param.name in params:
                raise MalformedCase(f"{param.name} is given twice")
            params[param.name] = param.read(value)
    if unknown:
        raise UnknownParameter(f"the meaning of {record.name}'s {', '.join(unknown)} is not known")
    return record.checked(params)


def _settings(body: str) -> list[tuple[str, str]]:
    settings = []
    position = 0
    while position < len(body):
        setting = _SETTING.match(body, position)
        if not setting:
            raise MalformedCase(f"expected name=value at {body[position : position + 30]!r}")
        settings.append((setting[1], setting[2] or ""))
        position = setting.end()
    return settings
