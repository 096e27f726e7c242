"""The files of llama.cpp's test-export-graph-ops: a line of numbers for each node.

Ops and types go by number, and op numbers change often, so a libggml is asked what they mean.
"""

import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import backend
from testops.errors import UsageError
from testops.ggml_nodes import node as nodes
from testops.ggml_nodes.cases import case_of, parse
from testops.running.workers import Lost, Workers
from testops.spec.entry import Entry, Malformed, Reading, Unrunnable
from testops.spec.params import (
    BadSyntax,
    CaseTooLarge,
    MalformedCase,
    UnknownName,
    UnknownParameter,
)
lazy from backend.devices.ggml import library

_LINE = re.compile(r"^[ \t]*+(?:\d++[ \t]++){6}16[ \t]++(?:-?\d++[ \t]++){17}", re.M)
_TIMEOUT = 60.0


class Names(NamedTuple):
    ops: list[str]
    functions: dict[str, list[str]]  # of UNARY and GLU
    types: dict[int, str]


def is_export(text: str) -> bool:
    return bool(_LINE.search(text))


def _ask(request: tuple[Path | None, set[int], dict[int, set[int]]]) -> Names:
    """ggml does not check these numbers, so this runs in a process that may be lost."""
    folder, type_numbers, wanted = request
    library.declare("""const char *ggml_op_name(int);
        const char *ggml_unary_op_name(int); const char *ggml_glu_op_name(int);""")
    try:
        ggml = library.load(folder)
    except backend.BackendError as error:
        raise UsageError(f"an exported graph needs the libggml that wrote it: {error}") from None
    ops = [library.text(ggml.ggml_op_name(number)) for number in range(max(wanted) + 1)]
    functions: dict[str, list[str]] = {
        op: [
            library.text(getattr(ggml, f"ggml_{op.lower()}_op_name")(function))
            for function in range(max(wanted[ops.index(op)]) + 1)
        ]
        for op in ("UNARY", "GLU")
        if op in ops and ops.index(op) in wanted
    }
    types = {number: ggml.ggml_type_name(number) for number in type_numbers}  # there are gaps
    return Names(ops, functions, {n: library.text(x) if x else str(n) for n, x in types.items()})


class _Line(NamedTuple):
    op: int
    tensors: list[tuple[int, list[int], list[int]]]  # type, ne and nb: the result, then the sources
    words: list[int]
    name: str

    @property
    def function(self) -> int:
        """Its number, if the op is UNARY or GLU."""
        return self.words[0] % 256 if self.words else 0


def _line(text: str) -> _Line:
    fields: Iterator[str] = iter(text.split())

    def take(count: int, low: int = 0, high: int = 2**63) -> list[int]:
        taken = list(islice(fields, count))
        if len(taken) < count or not all(re.fullmatch(r"-?[0-9]{1,19}", each) for each in taken):
            raise BadSyntax("the node is cut off, or holds what is not a number")
        if not all(low <= int(each) <= high for each in taken):
            raise BadSyntax(f"expected numbers from {low} to {high}, not {' '.join(taken):.60}")
        return [int(each) for each in taken]

    (op, type), ne = take(2, high=255), take(4)
    words = take(take(1, high=nodes.WORDS)[0], -(2**31), 2**31 - 1)
    count = take(1, high=nodes.MAX_SOURCES)[0]
    sources = [(take(1, high=255)[0], take(4), take(4)) for _ in range(count)]
    name = next(fields, "-")
    return _Line(op, [(type, ne, []), *sources], words, "" if name == "-" else name)


def _entry(line: _Line, names: Names, place: str) -> Entry | Malformed:
    op = names.ops[line.op]
    if op in names.functions:
        op = names.functions[op][line.function]
    text = f"{op}(name={line.name})"
    try:
        result, *sources = (nodes.operand(names.types[t], ne, nb) for t, ne, nb in line.tensors)
        text = str(case_of([nodes.make(op, result, line.words, sources, line.name)]))
        return parse(text)
    except (UnknownName, UnknownParameter, CaseTooLarge) as error:
        return Unrunnable(text, str(error))
    except MalformedCase as error:
        return Malformed(place, op, f"{error} (is --ggml-lib the release that wrote it?)")


def read(text: str, origin: str, folder: Path | None) -> Reading:
    reading, lines = Reading(), {}
    for number, each in enumerate(text.splitlines(), 1):
        try:
            if each.strip():
                lines[f"{origin}, line {number}"] = _line(each)
        except BadSyntax as error:
            reading.malformed.append(Malformed(f"{origin}, line {number}", "", str(error)))
    if not lines:
        return reading
    wanted: dict[int, set[int]] = {}
    for line in lines.values():
        wanted.setdefault(line.op, set()).add(line.function)
    types = {type for line in lines.values() for type, _, _ in line.tensors}
    with Workers(1, _TIMEOUT) as workers:
        names = workers.call(_ask, (folder, types, wanted))
    if isinstance(names, Lost):
        raise UsageError(f"{origin} has numbers that this libggml does not know: see --ggml-lib")
    for place, line in lines.items():
        entry = _entry(line, names, place)
        if isinstance(entry, Malformed):
            reading.malformed.append(entry)
        else:
            reading.entries.append(entry)
    return reading
