"""Case strings as test-backend-ops prints them: `SOFT_MAX(type=f32,ne=[16,16,1,1],...)`."""

import re
from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from testops.params import CaseError, CaseTooLarge, MalformedCase, UnknownName, UnknownParameter

if TYPE_CHECKING:
    from testops.op import Op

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


class Case:
    """One valid test case, made by `parse` or `Op.case`. Its parameters read as attributes."""

    def __init__(self, record: "Op", params: Mapping[str, Any]) -> None:
        self.record = record
        self.op = record.name
        self.params: Mapping[str, Any] = MappingProxyType(dict(params))
        shown = (p for p in record.signature.values() if not p.later or params[p.name] != p.default)
        self.vars = ",".join(p.show(params[p.name]) for p in shown)

    def replace(self, **params: Any) -> "Case":
        return self.record.case(**{**self.params, **params})

    def __getattr__(self, name: str) -> Any:
        try:
            return self.params[name]
        except KeyError:
            raise AttributeError(f"{self.op} has no parameter {name}") from None

    def __str__(self) -> str:
        return f"{self.op}({self.vars})"

    __repr__ = __str__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Case) and (self.op, self.vars) == (other.op, other.vars)

    def __hash__(self) -> int:
        return hash((self.op, self.vars))

    def __reduce__(self) -> tuple[Any, ...]:
        return parse, (str(self),)


def parse(text: str) -> Case:
    """Reads a case string, whatever its spacing and letter case. What it omits is the default."""
    from testops.cases import OPS  # the records import this module

    if len(text) > MAX_LENGTH:
        raise MalformedCase(f"a case string has at most {MAX_LENGTH} characters")
    call = _CALL.fullmatch(re.sub(r"\s*([][(),=])\s*", r"\1", " ".join(text.split())))
    if not call:
        raise MalformedCase("expected OP(name=value,...)")
    record = OPS.get(call[1].upper())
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
