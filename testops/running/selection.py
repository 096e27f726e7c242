"""Which cases a run covers: -o, -p, --test-file, --shard and the random draws of fuzz."""

import itertools
import math
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from backend.errors import suggest
from testops.case import parse
from testops.cases import RECORDS
from testops.cases.pypto import PREFIX
from testops.data.inputs import generator, pick
from testops.errors import UsageError
from testops.files import casefile
from testops.files.text import read_text
from testops.ggml_nodes import exported
from testops.npu import pypto, pypto_table
from testops.running import variants
from testops.running.workers import Lost, Workers
from testops.spec.entry import Entry, Malformed, Reading, Unrunnable
from testops.spec.params import CaseError, UnknownName, UnknownParameter
from testops.spec.record import Case

_MANY_OPS = 16
_LIST_ITEM = re.compile(r"(?:\([^)]*+\)?|[^,(])++")  # commas inside parentheses do not separate
_CASE_STRING = re.compile(r"\w++\s*+\((?:[^=]*+=|\s*+\))")


def _regex(flag: str, text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise UsageError(f"{flag} {text!r} is not a valid regex: {error}") from None


def _unknown_op(name: str) -> UsageError:
    return UsageError(f"unknown op {name}; {suggest(name, RECORDS)}")


def _whole_case(text: str) -> Entry:
    try:
        return parse(text)
    except UnknownParameter as error:
        return Unrunnable(text, str(error))
    except CaseError as error:
        if isinstance(error, UnknownName) and error.kind == "op":
            raise _unknown_op(error.name) from None
        raise UsageError(f"{text:.300}: {error}") from None


class Filter:
    """What -o and -p ask for. `in_files` are further op names that -o may give."""

    def __init__(
        self, ops: Sequence[str] | None, params: str | None, in_files: Iterable[str] = ()
    ) -> None:
        known = list(dict.fromkeys([*RECORDS, *in_files]))
        self._params = _regex("-p", params or "")
        self.ops: list[str] = [] if ops else known
        self.cases: list[Entry] = []
        for item in filter(None, map(str.strip, _LIST_ITEM.findall(",".join(ops or ())))):
            if _CASE_STRING.match(item):
                self.cases.append(_whole_case(item))
            elif re.fullmatch(r"\w+", item):
                if item.upper() not in known:
                    raise _unknown_op(item)
                self.ops.append(item.upper())
            else:
                matching = list(filter(_regex("-o", item).search, known))
                if not matching:
                    raise _unknown_op(item)
                self.ops += matching
        self.ops = list(dict.fromkeys(self.ops))

    def accepts(self, entry: Entry) -> bool:
        names = {entry.op, entry.op.removeprefix(PREFIX)}
        named = not names.isdisjoint(self.ops) or entry in self.cases
        spelled = entry.spelling.partition("(")[2].removesuffix(")")
        return named and any(map(self._params.search, (spelled, entry.vars)))

    def might_accept(self, line: Malformed) -> bool:
        ops = {*self.ops, *(case.op for case in self.cases)}
        return line.op in ops or line.op not in RECORDS


def read_file(path: Path, ggml_lib: Path | None = None) -> Reading:
    """The cases of a list, a log, a table, an exported graph or one of PyPTO's files."""
    text = read_text(path)
    if exported.is_export(text):
        return exported.read(text, str(path), ggml_lib)
    is_json = path.suffix.lower() == ".json" and not casefile.holds_cases(text)
    if is_json or '"test_cases"' in text or pypto_table.is_table(text):
        return pypto.read(text, str(path))
    return casefile.read(text, str(path))


def _generated(mode: str, op: str) -> list[Case]:
    record = RECORDS[op]
    if mode == "perf":
        return list(record.perf())
    if mode == "test":
        return variants.default_cases(record)
    return [] if record.is_fused else record.default_cases()


def _all_generated(mode: str, ops: Sequence[str], jobs: int) -> Iterator[Case]:
    """Listing every op takes seconds, which workers share."""
    is_shared = jobs > 1 and mode == "test" and len(ops) >= _MANY_OPS
    with Workers(jobs if is_shared else 0, math.inf) as workers:
        for op, cases in workers.map(partial(_generated, mode), ops):
            yield from _generated(mode, op) if isinstance(cases, Lost) else cases


def select(
    ops: Sequence[str] | None,
    params: str | None,
    files: Sequence[Path] = (),
    mode: str = "test",
    ggml_lib: Path | None = None,
    jobs: int = 0,
) -> Reading:
    """The cases of the files, or else the generated ones, that pass -o and -p."""
    readings = [read_file(path, ggml_lib) for path in files]
    entries = [entry for reading in readings for entry in reading.entries]
    wanted = Filter(
        ops, params, (name for e in entries for name in (e.op, e.op.removeprefix(PREFIX)))
    )
    if not files:
        entries += _all_generated(mode, wanted.ops, jobs)
        entries = list(dict.fromkeys(entries + wanted.cases))
    return Reading(
        list(filter(wanted.accepts, entries)),
        [line for reading in readings for line in reading.malformed if wanted.might_accept(line)],
        [place for reading in readings for place in reading.passed_over],
    )


def shard[T](items: Iterable[T], index: int, count: int) -> Iterator[T]:
    """Every `count`th item, so that neighbours of like cost go to different machines."""
    return (item for position, item in enumerate(items) if position % count == index - 1)


def random_cases(
    wanted: Filter, seed: int, draws: Iterable[int], seconds: float | None
) -> Iterator[Case]:
    """Each draw depends on the seed, its number and the ops alone."""
    start = time.monotonic()
    in_time = itertools.takewhile(
        lambda _: not seconds or time.monotonic() - start < seconds, draws
    )
    for number in in_time:
        rng = generator(seed, f"draw {number}")
        case = RECORDS[pick(rng, wanted.ops)].random(rng)
        if wanted.accepts(case):
            yield case
