"""ggml's nodes as cases: `OP(type=,ne=,op_params=,sources=)` for one, and for a run of them
`NODES(op=OP,type=...;op=OP,type=...)`."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

import backend
from testops.data.inputs import draw, storage
from testops.data.memory import Buffer, bits
from testops.ggml_nodes import node as nodes
from testops.ggml_nodes.importer import Wiring, rule_of
from testops.ggml_nodes.node import Node
from testops.spec.layout import Operand
from testops.spec.params import BadSyntax, CaseTooLarge, MalformedCase, Param
from testops.spec.record import MAX_BUFFER, MAX_ELEMENTS, PRODUCTS, Case, Record, Work
from testops.spec.values import Value

RUN = "NODES"
MAX_LENGTH = 1 << 14
_READ_IN_PIECES = (*PRODUCTS, "GET_ROWS")  # the reference never expands their first source
_CALL = re.compile(r"(\w+)\((.*?)((?:,(?:pattern|repeats)=\w+)*)\)", re.ASCII | re.I)


class NodeCase(Case):
    @cached_property
    def wiring(self) -> Wiring:
        return Wiring(self.nodes)

    def __reduce__(self) -> tuple[Any, ...]:
        return parse, (str(self),)


@dataclass(frozen=True)
class _Nodes(Param):
    op: str = RUN

    def read(self, text: str) -> Any:
        if self.op != RUN:
            return (nodes.read(self.op, text),)
        found = [re.fullmatch(r"op=(\w+),(.*)", each, re.I) for each in text.split(";")]
        if not all(found):
            raise BadSyntax(f"each node of {RUN} starts with op=")
        return tuple(nodes.read(each[1].upper(), each[2]) for each in found if each)

    def format(self, value: Any) -> str:
        return ";".join(f"op={node.op}," * (self.op == RUN) + str(node) for node in value)

    show = format


class NodeRecord(Record):
    """Has no cases of its own. `pattern=model` marks a node whose data came from a program, and
    which upstream's limit on the NMSE therefore does not fit."""

    patterns = ("model",)
    axes = ("i3", "i2", "row", "column")

    def __init__(self, name: str) -> None:
        self.name, self.params = name, (_Nodes("nodes", (), op=name),)

    def unchecked(self, params: Mapping[str, Any]) -> NodeCase:
        return NodeCase(self, {n: params.get(n, p.default) for n, p in self.signature.items()})

    def checked(self, params: Mapping[str, Any]) -> NodeCase:
        case = self.unchecked(params)
        for node in case.nodes:
            for position, x in enumerate((*node.sources, node.result)):
                whole = position or node.op not in _READ_IN_PIECES
                if x and (x.end > MAX_BUFFER or (whole and x.size > MAX_ELEMENTS)):
                    raise CaseTooLarge(f"an operand of {node.op} is too large")
        try:
            leaves = {
                name: backend.input(name, x.shape, x.type, x.strides)
                for name, x in case.wiring.inputs.items()
            }
            case.wiring.graph(leaves, {})
        except backend.InvalidArgument as error:
            raise MalformedCase(str(error)) from None
        return case

    def inputs(self, case: Case) -> dict[str, Operand]:
        return dict(case.wiring.inputs)

    def outputs(self, case: Case) -> dict[str, Operand]:
        return dict(case.wiring.outputs)

    def values(self, case: Case, rng: np.random.Generator) -> dict[str, Value]:
        drawn = {}
        for name, (index, position) in case.wiring.first_reader.items():
            node, x = case.nodes[index], case.wiring.inputs[name]
            special = rule_of(node.op).draws.get(position)
            drawn[name] = special(rng, x, node) if special else draw(rng, x)
        return settled(case.wiring.inputs, drawn)

    def graph(
        self, case: Case, x: Mapping[str, backend.Tensor], out: Mapping[str, Any]
    ) -> Sequence[backend.Tensor]:
        wiring: Wiring = case.wiring
        return wiring.graph(x, out)

    def work(self, case: Case) -> Work:
        products = [node for node in case.nodes if node.op in PRODUCTS]
        flops = sum(2 * node.result.size * node.sources[0].shape[-1] for node in products)
        return Work(flops, "flops") if flops else super().work(case)

    def max_nmse(self, case: Case) -> float:
        types = (backend.dtype(node.result.type) for node in case.nodes)
        if any(each.is_block or each.size == 1 for each in types):
            return math.inf  # upstream compares two encodings, and we an encoding with its source
        return math.fsum(rule_of(node.op).max_nmse for node in case.nodes)

    def grid(self) -> Iterator[Case]:
        return iter(())

    edges = perf = grid

    def random(self, rng: np.random.Generator) -> Case:
        raise MalformedCase("ggml's nodes come from a file or a program, and are never drawn")


_record = cache(NodeRecord)


def settled(operands: Mapping[str, Operand], values: Mapping[str, Value]) -> dict[str, Value]:
    """The values as memory holds them: where two operands overlap, the earlier one's."""
    result = dict(values)
    for owner in {x.within for x in operands.values()} - {""}:
        group = {name: x for name, x in operands.items() if owner in (name, x.within)}
        memory = Buffer(max(x.end for x in group.values()), flush_with_end=False)
        for name in reversed(group):
            result[name] = memory.view(group[name])
            bits(storage(result[name]))[...] = bits(storage(values[name]))
    return result


def case_of(run: Sequence[Node], **params: Any) -> NodeCase:
    """Nothing is checked until its graph is built."""
    return _record(run[0].op if len(run) == 1 else RUN).unchecked({"nodes": tuple(run), **params})


def is_meant(text: str) -> bool:
    """Whether a case string is in this form, and not one of an op's own parameters."""
    return "op_params" in text.lower()


def parse(text: str) -> NodeCase:
    if len(text) > MAX_LENGTH:
        raise BadSyntax(f"a case string of nodes has at most {MAX_LENGTH} characters")
    call = _CALL.fullmatch("".join(text.split()))
    if not call:
        raise BadSyntax("expected OP(type=,ne=,op_params=,sources=)")
    op = call[1].upper()
    if op != RUN:
        rule_of(op)
    record = _record(op)
    settings = {"nodes": call[2]} | dict(re.findall(r"(\w+)=(\w+)", call[3].lower()))
    return record.checked({n: record.signature[n].read(value) for n, value in settings.items()})
