"""A node as ggml holds it, and the text that test-backend-ops prints for one.

We add to that text only what it cannot say: `-` for an absent source before a present one, and
where operands lie, as `@memory+offset` after a source and as `at=` and `nb=` for the result.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

import backend
from testops.spec.layout import Operand, tensor
from testops.spec.params import BadSyntax, MalformedCase, Type

WORDS = 16
MAX_SOURCES = 10
# The source that an op writes to. The node's result is that tensor.
DESTINATIONS = {"CPY": 1, "SET_ROWS": 2}

_FOUR = r"\[\d{1,19}(?:,\d{1,19}){3}\]"
_PLACE = r"([a-z]\w{0,15})(?:\+(\d{1,19}))?"
_SOURCE = re.compile(rf"(?:-|(\w+)({_FOUR})(?:nb({_FOUR}))?(?:@{_PLACE})?)(?:,(?=.)|$)", re.I)
_NODE = re.compile(
    rf"(?:name=(?P<name>[^;]*?),)?type=(?P<type>\w+),ne=(?P<ne>{_FOUR}),"
    r"op_params=\[(?P<words>(?:\d\d?:-?\d{1,10},?)*)\],sources=(?P<sources>[^=]*?)"
    rf"(?:,nb=(?P<nb>{_FOUR}))?(?:,at=(?P<at>{_PLACE}))?",
    re.I,
)


class Node(NamedTuple):
    """Operands with one name in `within` share memory. A name such as `t0` is the result of an
    earlier node that nothing outside these nodes sees, and so a device need never store."""

    op: str  # for UNARY and GLU, the function's name
    result: Operand
    words: tuple[int, ...]  # ggml's op_params
    sources: tuple[Operand | None, ...]
    name: str = ""

    def __str__(self) -> str:
        result = self.result
        words = ",".join(f"{i}:{word}" for i, word in enumerate(self.words) if word)
        settings = [f"name={self.name}"] if self.name else []
        settings += [f"type={result.type}", f"ne={_listed(result.shape)}", f"op_params=[{words}]"]
        settings.append(f"sources={','.join(map(_source_text, self.sources))}")
        if self.op not in DESTINATIONS:
            settings += [f"nb={_listed(result.strides)}"] * (not has_default_strides(result))
            settings += [f"at={_place_text(result)}"] * bool(result.within)
        return ",".join(settings)


def is_temporary(x: Operand) -> bool:
    return x.within[:1] == "t" and x.within[1:].isdecimal()


def has_default_strides(x: Operand) -> bool:
    return x.strides == tensor(x.type, *x.shape[::-1]).strides


def operand(type: str, ne: Sequence[int], nb: Sequence[int] = ()) -> Operand:
    """As upstream has it, no `nb`, or one that starts with 0, means contiguous."""
    x = tensor(Type("type", "f32").read(type), *ne)
    if not nb or not nb[0]:
        return x
    dtype = backend.dtype(x.type)
    if nb[0] != dtype.size if dtype.is_block else any(step % dtype.size for step in nb):
        raise MalformedCase(f"nb={list(nb)} does not step over whole elements of {x.type}")
    return x._replace(strides=tuple(nb[::-1]))


def make(
    op: str, result: Operand, words: Sequence[int], sources: Sequence[Operand | None], name: str
) -> Node:
    """A node in the one form that prints and reads back as itself."""
    given = list(sources)
    while given and given[-1] is None:
        given.pop()
    if len(given) > MAX_SOURCES or len(words) > WORDS:
        raise MalformedCase(f"a node has at most {MAX_SOURCES} sources and {WORDS} op_params")
    if not all(-(2**31) <= word < 2**31 for word in words):
        raise MalformedCase("each of op_params is a 32-bit integer")
    if (position := DESTINATIONS.get(op)) is not None:
        given += [result] * (len(given) == position)
        destination = given[position] if position < len(given) else None
        if destination is None or destination[:2] != result[:2]:
            raise MalformedCase(f"source {position} of {op} must have the result's type and ne")
        result = destination
    # Upstream also drops the " (view)" and its like that ggml appends.
    short = re.sub(r"[^\w.+-]", "_", name.partition(" ")[0], flags=re.ASCII)
    return Node(op, result, (*words, *[0] * (WORDS - len(words))), tuple(given), short)


def read(op: str, text: str) -> Node:
    """From what `str` gives."""
    found = _NODE.fullmatch(text)
    if not found:
        raise BadSyntax("expected type=,ne=[...],op_params=[...],sources=...")
    words = [0] * WORDS
    for position, word in re.findall(r"(\d+):(-?\d+)", found["words"]):
        if int(position) >= WORDS:
            raise BadSyntax(f"op_params has {WORDS} words")
        words[int(position)] = int(word)
    result = operand(found["type"], _numbers(found["ne"]), _numbers(found["nb"]))
    memory, _, offset = (found["at"] or "").partition("+")
    sources = _read_sources(found["sources"])
    return make(op, _placed(result, memory, offset), words, sources, found["name"] or "")


def _read_sources(text: str) -> list[Operand | None]:
    sources: list[Operand | None] = []
    position = 0
    while position < len(text):
        found = _SOURCE.match(text, position)
        if not found:
            raise BadSyntax(f"expected a source, such as f32[8,2,1,1], at {text[position:]!r:.40}")
        type, ne, nb, memory, offset = found.groups()
        x = operand(type, _numbers(ne), _numbers(nb)) if type else None
        sources.append(x and _placed(x, memory, offset))
        position = found.end()
    return sources


def _placed(x: Operand, memory: str | None, offset: str | None) -> Operand:
    return x._replace(within=(memory or "").lower(), offset=int(offset or 0))


def _numbers(text: str | None) -> list[int]:
    return [int(number) for number in text[1:-1].split(",")] if text else []


def _listed(numpy_order: Sequence[int]) -> str:
    return f"[{','.join(map(str, numpy_order[::-1]))}]"


def _place_text(x: Operand) -> str:
    return f"{x.within}+{x.offset}" if x.offset else x.within


def _source_text(x: Operand | None) -> str:
    if x is None:
        return "-"
    strides = "" if has_default_strides(x) else f"nb{_listed(x.strides)}"
    return f"{x.type}{_listed(x.shape)}{strides}" + (f"@{_place_text(x)}" if x.within else "")
