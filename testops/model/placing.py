"""Recorded steps as a case that keeps the program's aliasing."""

import itertools
from collections.abc import Iterator, Sequence

from testops.ggml_nodes import node as nodes
from testops.ggml_nodes.cases import NodeCase, case_of, settled
from testops.ggml_nodes.importer import rule_of
from testops.model.batches import Saved
from testops.model.recording import Held, Step
from testops.model.runs import is_deep
from testops.spec.layout import Operand
from testops.spec.values import Value

_APART = 1 << 64  # beyond every address


def _tensors(steps: Sequence[Step]) -> Iterator[Held]:
    return (x for step in steps for x in (*step.sources, step.result) if x)


def _is_private(step: Step, steps: Sequence[Step]) -> bool:
    """Whether the step makes a tensor that only these steps read."""
    result = step.result
    is_read = step.position < step.last_use <= steps[-1].position
    return is_read and not result.is_view and not result.is_kept


def _can_be_temporary(step: Step, steps: Sequence[Step]) -> bool:
    owner, layout = step.result.owner, step.result.layout
    return (
        nodes.has_default_strides(layout)
        and not rule_of(step.op).parts
        and all(each is step or each.result.owner != owner for each in steps)
        and all(x.layout.type == layout.type for x in _tensors(steps) if x.owner == owner)
    )


def _shared_memory(layouts: Sequence[Operand]) -> Iterator[tuple[Operand, str, int]]:
    """Each layout with the name of its memory, if it overlaps another, and its offset there."""
    groups: list[list[Operand]] = []
    end = 0
    for x in sorted(layouts, key=lambda x: x.offset):
        if x.offset >= end:
            groups.append([])
        groups[-1].append(x)
        end = max(end, x.end)
    names = (f"m{number}" for number in itertools.count())
    for group in sorted(groups, key=lambda group: min(map(layouts.index, group))):
        name = next(names) if len(group) > 1 else ""
        yield from ((x, name, x.offset - group[0].offset) for x in group)


def _nodes(steps: Sequence[Step]) -> list[nodes.Node]:
    """What outlives the steps lies as in the program. The rest is left to the backend, since
    only then may it fuse."""
    private = {s.result.owner: i for i, s in enumerate(steps) if _is_private(s, steps)}
    temporary = {owner: i for owner, i in private.items() if _can_be_temporary(steps[i], steps)}

    def located(x: Held) -> Operand:
        shift = (private.get(x.owner, -1) + 1) * _APART
        return x.layout._replace(offset=x.layout.offset + shift)

    # A destination is listed twice, as a source and as the result, but is one tensor.
    listed = [
        located(x)
        for step in steps
        for x in (*step.sources, *[step.result] * (step.op not in nodes.DESTINATIONS))
        if x and x.owner not in temporary
    ]
    places = {x: (name, offset) for x, name, offset in _shared_memory(listed)}

    def placed(x: Held) -> Operand:
        if (maker := temporary.get(x.owner)) is None:
            memory, offset = places[located(x)]
        else:
            memory, offset = f"t{maker}", x.layout.offset - steps[maker].result.layout.offset
        return x.layout._replace(within=memory, offset=offset)

    return [
        nodes.make(
            s.op, placed(s.result), s.words, [x and placed(x) for x in s.sources], s.result.name
        )
        for s in steps
    ]


def case_with_inputs(saved: Saved, span: range) -> tuple[NodeCase, dict[str, Value]]:
    steps = saved.batch.steps[span.start : span.stop]
    # A deep run is held to a limit on its NMSE, as cases on uniform data are.
    case = case_of(_nodes(steps), pattern="uniform" if is_deep(steps) else "model")
    readers = case.wiring.first_reader
    values = {name: saved.value(span[i], position) for name, (i, position) in readers.items()}
    return case, settled(case.wiring.inputs, values)
