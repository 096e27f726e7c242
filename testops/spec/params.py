"""The parameters of a case string: how each kind is read and printed."""

import math
import re
from dataclasses import dataclass
from typing import Any

from backend import dtypes

MAX_INTEGER = 2**31 - 1

PLAIN_TYPES = tuple(map(str, dtypes.PLAIN_TYPES))
FLOAT_TYPES = tuple(map(str, dtypes.FLOATS))
BLOCK_TYPES = tuple(map(str, dtypes.WEIGHT_TYPES))  # all but q8_1 and q8_K, which no file holds
CACHE_TYPES = tuple(map(str, dtypes.CACHE_TYPES))
_TYPES = {name.lower(): name for name in (*PLAIN_TYPES, *map(str, dtypes.block_types()))}


class CaseError(ValueError):
    """A case string that cannot be run."""


class MalformedCase(CaseError):
    """Bad syntax, a bad value, or values that contradict each other."""


class BadSyntax(MalformedCase):
    """Text that is not a case string, or a value that its parameter cannot take."""


class CaseTooLarge(MalformedCase):
    """A case past the limits on size."""


class UnknownName(CaseError):
    """An op or a type that testops does not know."""

    def __init__(self, kind: str, name: str) -> None:
        super().__init__(kind, name)
        self.kind, self.name = kind, name

    def __str__(self) -> str:
        return f"unknown {self.kind} {self.name}"


class UnknownParameter(CaseError):
    """A parameter, or a setting of one, whose meaning testops does not know or model."""


@dataclass(frozen=True)
class Param:
    """One `name=value` of a case string. A `later` one is printed only when not the default."""

    name: str
    default: Any
    later: bool = False

    def read(self, text: str) -> Any:
        raise NotImplementedError

    def format(self, value: Any) -> str:
        return str(value)

    def show(self, value: Any) -> str:
        return f"{self.name}={self.format(value)}"

    def malformed(self, text: str, rule: str) -> MalformedCase:
        return BadSyntax(f"{self.name}={text[:40]}: must be {rule}")


@dataclass(frozen=True)
class Int(Param):
    low: int = 0
    high: int = MAX_INTEGER

    def read(self, text: str) -> Any:
        if not re.fullmatch(r"[+-]?[0-9]{1,19}", text) or not self.low <= int(text) <= self.high:
            raise self.malformed(text, f"an integer from {self.low} to {self.high}")
        return int(text)


@dataclass(frozen=True)
class Ints(Int):
    """A list as long as the default or, when `ragged`, of any length up to 8."""

    ragged: bool = False

    def read(self, text: str) -> Any:
        items = text[1:-1].split(",") if text[1:-1] else []
        fits = len(items) <= 8 if self.ragged else len(items) == len(self.default)
        if text[:1] + text[-1:] != "[]" or not fits:
            count = "at most 8" if self.ragged else len(self.default)
            raise self.malformed(text, f"a list of {count} integers")
        return tuple(Int.read(self, item) for item in items)

    def format(self, value: Any) -> str:
        return f"[{','.join(map(str, value))}]"


class Flag(Param):
    def read(self, text: str) -> Any:
        if text.lower() not in ("0", "1", "false", "true"):
            raise self.malformed(text, "0 or 1")
        return text.lower() in ("1", "true")

    def format(self, value: Any) -> str:
        return str(int(value))


class Word(Flag):
    """A flag written as its bare name, like the `split` of upstream's GLU cases."""

    def read(self, text: str) -> Any:
        return super().read(text or "1")

    def show(self, value: Any) -> str:
        return self.name


@dataclass(frozen=True)
class Float(Param):
    low: float = -1e30
    high: float = 1e30

    def read(self, text: str) -> Any:
        try:
            value = float(text)
        except ValueError:
            value = math.nan
        if not self.low <= value <= self.high:
            raise self.malformed(text, f"a number from {self.low:g} to {self.high:g}")
        return value + 0.0  # -0 and 0 are one case

    def format(self, value: Any) -> str:
        upstream = f"{value:f}"
        return upstream if float(upstream) == value else repr(float(value))


class Type(Param):
    def read(self, text: str) -> Any:
        if text == self.default:
            return text
        if not re.fullmatch(r"[A-Za-z]\w{0,30}", text):
            raise self.malformed(text, "the name of a type")
        if text.lower() not in _TYPES:
            raise UnknownName("type", text)
        return _TYPES[text.lower()]


@dataclass(frozen=True)
class Choice(Param):
    choices: tuple[str, ...] = ()

    def read(self, text: str) -> Any:
        for choice in (self.default, *self.choices):
            if choice.lower() == text.lower():
                return choice
        rule = "one of " + ", ".join((self.default, *self.choices))
        if not self.later and re.fullmatch(r"[A-Za-z][\w|]{0,39}", text):  # upstream may add more
            raise UnknownParameter(f"{self.name}={text} is not known: it is not {rule}")
        raise self.malformed(text, rule)
