"""A case set up to run on inputs that are in memory already. Unlike a rig, it copies no weights."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import backend
from backend.device import prepare
from backend.graph import computed, ordered
from testops.data.inputs import storage
from testops.data.memory import Buffer, bits
from testops.ggml_nodes.cases import NodeCase
from testops.judging.oracle import Expectation, Oracle
from testops.judging.rig import NAN_BYTE
from testops.spec.values import Value


class OneByOne:
    """A backend that is never shown two nodes together."""

    def __init__(self, device: backend.Backend) -> None:
        self.name, self.supports_op, self._device = device.name, device.supports_op, device

    def prepare(self, run: backend.Run) -> backend.Program:
        memory = replace(run.memory, scratch=None)  # none is set aside for this program
        parts = (
            replace(run, memory=memory, nodes=[node], start=position, transients=set())
            for position, node in enumerate(run.nodes, run.start)
        )
        programs = [prepare(self._device, part) for part in parts]

        def program(frame: backend.Frame) -> None:
            for each in programs:
                each(frame)

        return program

    def compute(self, node: backend.Tensor, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        self._device.compute(node, inputs, outputs)


class Bench:
    def __init__(self, case: NodeCase, values: Mapping[str, Value]) -> None:
        wiring, self._values = case.wiring, values
        operands = wiring.inputs | wiring.outputs
        owners = {name: x.within or name for name, x in operands.items()}
        self._buffers = {
            owner: Buffer(max(x.end for n, x in operands.items() if owners[n] == owner), True)
            for owner in {owners[name] for name in wiring.outputs}
        }
        self._views = {
            name: self._buffers[owners[name]].view(x)
            for name, x in operands.items()
            if owners[name] in self._buffers
        }
        self._outputs = {name: self._views[name] for name in wiring.outputs}
        self._leaves = {n: backend.constant(self._views.get(n, x)) for n, x in values.items()}
        self._graph = wiring.graph(self._leaves, self._outputs)
        self.nodes = computed(ordered(self._graph))
        self._load()

    def expectations(self, strict: bool) -> dict[str, Expectation]:
        known = {self._leaves[name]: value for name, value in self._values.items()}
        oracle = Oracle(self.nodes, strict, known)
        return {name: oracle.expect(backend.constant(y)) for name, y in self._outputs.items()}

    def run(self, device: backend.Backend) -> dict[str, Value]:
        """Gives the outputs, and leaves memory as it found it."""
        backend.compile(self._graph, [device]).run()
        outputs = {name: y.copy() for name, y in self._outputs.items()}
        self._load()
        return outputs

    def _load(self) -> None:
        for buffer in self._buffers.values():
            buffer.bytes.fill(NAN_BYTE)
        for name in self._views.keys() & self._values.keys():
            bits(storage(self._views[name]))[...] = bits(storage(self._values[name]))
