"""Turns ggml's nodes into `backend` calls. It shares nothing with the plugin, so can judge it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import backend
from backend import Tensor
from testops.ggml_nodes.call import Call, Rule
from testops.ggml_nodes.node import DESTINATIONS, Node, has_default_strides, is_temporary
from testops.ggml_nodes.rules import RULES
from testops.spec.layout import Operand
from testops.spec.params import MalformedCase, UnknownName


def rule_of(op: str) -> Rule:
    if op not in RULES:
        raise UnknownName("op", op)
    return RULES[op]


def build(
    node: Node, sources: Sequence[Tensor | None], outs: Sequence[Tensor] = ()
) -> tuple[Tensor, ...]:
    """The node's outputs, from sources of rank 4. It writes them to `outs`, if those are given.

    Raises UnknownParameter for a word of op_params, or a source, that no rule accounts for."""
    rule, call = rule_of(node.op), Call(node, sources, outs)
    built = rule.build(call)
    if rule.in_place_word is not None:
        call.flag(rule.in_place_word)
    call.require_all_read()
    if isinstance(built, tuple):
        return built
    shape = (1,) * (4 - built.ndim) + built.shape
    if (built.dtype.name, shape) != node.result[:2]:
        raise MalformedCase(f"these sources of {node.op} give {built.dtype}{list(shape[::-1])}")
    return (built,)


class Read(NamedTuple):
    """A source: the whole of an input, or else a view of an earlier output."""

    name: str
    view: Operand | None = None


class Wiring:
    """The memory that some nodes read and write, as the named operands of a case."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.nodes = nodes
        self.inputs: dict[str, Operand] = {}
        self.outputs: dict[str, Operand] = {}
        self.first_reader: dict[str, tuple[int, int]] = {}  # of each input: node, and position
        self._reads: list[list[Read | None]] = []
        self._writes: list[list[str]] = []
        self._results: dict[str, Operand] = {}
        self._owners: dict[str, str] = {}
        self._input_names: dict[Operand, str] = {}
        for index, node in enumerate(nodes):
            self._add(index, node)

    def graph(self, inputs: Mapping[str, Tensor], outputs: Mapping[str, object]) -> list[Tensor]:
        """The tensors that write the arrays in `outputs`. Without those, nothing has a place."""
        tensors = dict(inputs)
        for node, reads, names in zip(self.nodes, self._reads, self._writes, strict=True):
            sources = [read and _view(tensors[read.name], read.view) for read in reads]
            outs = [backend.state(outputs[name]) for name in names if name in outputs]  # type: ignore[arg-type]
            tensors.update(zip(names, build(node, sources, outs), strict=True))
        return [tensors[name] for name in self.outputs]

    def _add(self, index: int, node: Node) -> None:
        rule, result, sources = rule_of(node.op), node.result, list(node.sources)
        shared = DESTINATIONS.get(node.op)
        if rule.in_place_word is not None and node.words[rule.in_place_word] and sources:
            shared = 0
        if shared is not None and not result.within and (written := sources[shared]):
            result = sources[shared] = written._replace(within=written.within or f"_{index}")
        if node.op == "CPY":  # which never reads it
            sources[1] = None
        self._reads.append([x and self._read(x, index, i) for i, x in enumerate(sources)])

        label = f"out{index}" if len(self.nodes) > 1 else "out"
        parts = {label: result}
        if rule.parts:
            parts = {
                name: part._replace(offset=result.offset + part.offset, within=result.within)
                for name, part in zip((label, f"{label}_state"), rule.parts(node), strict=True)
            }
        self._writes.append(list(parts))
        self._results |= parts
        if not is_temporary(result):
            self.outputs |= {name: self._owned(name, part) for name, part in parts.items()}
        elif rule.parts or node.op == "SET_ROWS" or result.offset or node is self.nodes[-1]:
            raise MalformedCase(f"the result of {node.op} cannot lie in {result.within}")

    def _read(self, x: Operand, index: int, position: int) -> Read:
        for name, y in reversed(self._results.items()) if x.within else ():
            inside = y.offset <= x.offset and x.end <= y.end and has_default_strides(y)
            if inside and (x.within, x.type) == (y.within, y.type):
                return Read(name, x._replace(offset=x.offset - y.offset))
        if is_temporary(x):
            raise MalformedCase(f"no earlier node leaves a source of this size in {x.within}")
        name = self._input_names.get(x, "") if x.within else ""
        if not name:
            name = f"src{index}_{position}" if len(self.nodes) > 1 else f"src{position}"
            self._input_names[x], self.first_reader[name] = name, (index, position)
            self.inputs[name] = self._owned(name, x)
        return Read(name)

    def _owned(self, name: str, x: Operand) -> Operand:
        """In a case, memory is called after the first operand in it."""
        owner = self._owners.setdefault(x.within, name) if x.within else name
        return x.sharing("" if owner == name else owner)


def _view(whole: Tensor, part: Operand | None) -> Tensor:
    return whole if part is None else whole._view(part.shape, part.strides, part.offset)
