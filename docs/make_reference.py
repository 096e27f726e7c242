"""Writes docs/ops/, a page for each family, from the functions' docstrings and the ops' rows.

python docs/make_reference.py
"""

import importlib
import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import backend
from backend.graph import computed, ordered
from backend.ops import FAMILIES
from testops.cases import RECORDS
from testops.judging.rig import Rig

FOLDER = Path(__file__).parent / "ops"
_SECTION = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)


def _signature(name: str, function: Callable[..., Any]) -> str:
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters]
    return f"`{name}{inspect.Signature(bare)}`"


def _entries(text: str) -> str:
    """A docstring's list of names, each with indented lines, as a Markdown list."""
    lines = []
    for head, body in re.findall(r"^(\S.*)\n?((?: .*\n?)*)", text, re.MULTILINE):
        names, _, kind = head.partition(" : ")
        quoted = ", ".join(f"`{name}`" for name in names.split(", "))
        about = ". ".join(filter(None, [kind, " ".join(body.split())]))
        lines.append(f"- {quoted}: {about}" if about else f"- {quoted}")
    return "\n".join(lines)


def _section(title: str, text: str) -> str:
    if title == "Examples":
        return f"```pycon\n{text.strip()}\n```"
    if title == "Parameters" or re.search(r"^ ", text, re.MULTILINE):
        return ("" if title == "Parameters" else f"**{title}**\n\n") + _entries(text)
    return f"**{title}:** {text.strip()}"


def _functions(module: Any) -> Iterator[str]:
    """Functions that differ only in their summaries share one entry."""
    groups: dict[tuple[str, ...], dict[str, str]] = {}
    for name in module.__all__:
        function = getattr(module, name)
        summary, *parts = _SECTION.split(inspect.getdoc(function) or "")
        key = (_signature("", function), *parts) if parts else (name,)
        groups.setdefault(key, {})[name] = summary.strip()
    for (_, *parts), members in groups.items():
        name, *others = members
        if others:
            rows = (f"| `{each}` | {' '.join(text.split())} |" for each, text in members.items())
            yield f"## {name} and its kind"
            yield "\n".join(["| Function | Result |", "|---|---|", *rows])
            yield f"Each is called as {_signature(name, getattr(module, name))}."
        else:
            yield from (f"## {name}", _signature(name, getattr(module, name)), members[name])
        yield from map(_section, parts[::2], parts[1::2], strict=False)


@cache
def _parameters() -> dict[str, list[str]]:
    """The names in `node.params`, as each op's cases give them."""
    found: dict[str, dict[str, None]] = {}
    for record in RECORDS.values():
        cases = record.default_cases()
        kinds = {tuple(re.findall(r"(\w+)=", case.vars)): case for case in cases}
        for case in (*kinds.values(), *cases[:: len(cases) // 8 + 1]):
            with suppress(backend.InvalidArgument):
                for node in computed(ordered(Rig(case).graph(pack=False))):
                    found.setdefault(node.op, {}).update(dict.fromkeys(node.params))
    return {op: list(names) for op, names in found.items()}


def _nodes(package: str) -> str:
    rows = ["| `node.op` | `node.sources` | `node.params` | In place on |", "|---|---|---|---|"]
    kinds: dict[tuple[str, ...], list[str]] = {}
    for name, op in sorted(backend.OPS.items()):
        if op.reference.__module__.startswith(package):
            columns = (op.sources, _parameters()[name], op.in_place)
            kinds.setdefault(tuple(", ".join(each) for each in columns), []).append(name)
    rows += (f"| {', '.join(names)} | {' | '.join(kind)} |" for kind, names in kinds.items())
    return "\n".join(rows)


def page(family: str) -> str:
    module = importlib.import_module(f"backend.ops.{family}")
    parts = [
        f"# {(module.__doc__ or '').strip().removesuffix('.')}",
        "<!-- Made by docs/make_reference.py from the docstrings. -->",
        "[ops.md](../ops.md) has the rules that all ops share.",
        *_functions(module),
        "## Nodes",
        "What a [backend](../backends.md) sees. An optional source that is absent is None.",
        _nodes(module.__name__),
    ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for family in FAMILIES:
        (FOLDER / f"{family}.md").write_text(page(family), encoding="utf-8")
