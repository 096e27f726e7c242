"""A case set up to run: its operands laid out in guarded memory, its graph and its reference."""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

import backend
from backend.graph import computed, ordered
from testops.data.inputs import storage
from testops.data.memory import Buffer, bits
from testops.judging.oracle import Expectation, Oracle
from testops.spec.layout import Operand
from testops.spec.record import PRODUCTS, Case
from testops.spec.values import Value

NAN_BYTE = 0xFF  # repeated, it is NaN in every float type


class Overrun(NamedTuple):
    operand: str
    offset: int  # in bytes, from the start of the operand's memory
    size: int

    @property
    def is_in_a_gap(self) -> bool:
        return 0 <= self.offset < self.size

    @property
    def place(self) -> str:
        if self.is_in_a_gap:
            return f"byte offset {self.offset}, between its elements"
        side = "before the start" if self.offset < 0 else "past the end"
        return f"byte offset {self.offset}, {side} of its {self.size} bytes"


class Rig:
    """Nothing is written, and so no memory is taken, until `load`."""

    def __init__(self, case: Case, flush_with_end: bool = False) -> None:
        self.case = case
        self.inputs, self.outputs = case.record.placed(case)
        operands = self.inputs | self.outputs
        if case.far:
            operands[case.far] = operands[case.far].spread()
        self._owners = {name: operand.within or name for name, operand in operands.items()}
        sizes: dict[str, int] = {}
        for name, owner in self._owners.items():
            sizes[owner] = max(sizes.get(owner, 0), operands[name].end)
        self._buffers = {owner: Buffer(size, flush_with_end) for owner, size in sizes.items()}
        self._operands = operands
        self.views = {n: self._buffers[self._owners[n]].view(o) for n, o in operands.items()}
        self._written = {self._owners[name] for name in self.outputs}
        self.flush_with_end = flush_with_end
        self._values: Mapping[str, Value] = {}
        self._poison = NAN_BYTE

    def load(self, values: Mapping[str, Value]) -> None:
        """Writes the inputs, with NaN in the gaps between their rows, and poisons the outputs."""
        self._values = values
        self._fill(self._buffers.keys() - self._written, NAN_BYTE)
        self.reset(NAN_BYTE)

    def reset(self, poison: int) -> None:
        """Undoes a run: outputs hold this byte, or their input's values if they work in place."""
        self._poison = poison
        self._fill(self._written, poison)

    def graph(self, pack: bool = True) -> Sequence[backend.Tensor]:
        """With every input as a constant, which a device need take in only once."""
        return self._graph({name: self._constant(name, pack) for name in self.inputs})

    @cached_property
    def _outline(self) -> tuple[dict[str, backend.Tensor], list[backend.Tensor]]:
        leaves = {name: backend.constant(self.views[name]) for name in self.inputs}
        return leaves, computed(ordered(self._graph(leaves)))

    @property
    def nodes(self) -> list[backend.Tensor]:
        return self._outline[1]

    @cached_property
    def weights(self) -> set[str]:
        """The inputs that no run changes, and which a backend may therefore keep or rearrange."""
        leaves, nodes = self._outline
        firsts = (node.sources[0] for node in nodes if node.op in PRODUCTS and not self.case.live)
        buffers = {w.buffer for w in firsts if w is not None}
        owners = list(self._owners.values())
        alone = (name for name in leaves if owners.count(self._owners[name]) == 1)
        return {name for name in alone if leaves[name].buffer in buffers}

    def live_graph(
        self, bound: int = 0, axes: Mapping[str, Sequence[int]] | None = None, pack: bool = True
    ) -> Sequence[backend.Tensor]:
        """With only the weights as constants. These axes of the operands follow the extent `size`.

        For a case with `again`, what no node writes is an input of the plan: see `arguments`."""
        size = backend.extent("size", bound) if axes else None

        def state(name: str) -> backend.Tensor:
            whole = backend.state(self.views[name])
            if not axes or not axes[name]:
                return whole
            return whole[tuple(slice(size if i in axes[name] else None) for i in range(whole.ndim))]

        def leaf(name: str, x: Operand) -> backend.Tensor:
            if name in self.weights:
                return self._constant(name, pack)
            if self._owners[name] in self._written and not axes:
                # The plan makes it state, and a node in place then shares its source's buffer.
                return backend.constant(self.views[name])
            if self.case.again:
                return backend.input(name, x.shape, x.type, self._operands[name].strides)
            return state(name)

        leaves = {name: leaf(name, x) for name, x in self.inputs.items()}
        return self._graph(leaves, {name: state(name) for name in self.outputs} if axes else None)

    def arguments(self, graph: Sequence[backend.Tensor]) -> dict[str, Value]:
        """This rig's memory for each input of the graph's plan."""
        names = (x.params["name"] for x in ordered(graph) if x.op == "INPUT")
        return {name: self.views[name] for name in names}

    def narrowed(self, case: Case) -> Rig:
        """The same memory, of which a smaller case takes the start of each axis."""
        rig = copy(self)
        vars(rig).pop("_outline", None)
        rig.case = case
        rig.inputs, rig.outputs = case.record.placed(case)
        rig.views = {
            n: self._buffers[self._owners[n]].view(self._operands[n]._replace(shape=x.shape))
            for n, x in (rig.inputs | rig.outputs).items()
        }
        return rig

    def expectations(self, strict: bool) -> dict[str, Expectation]:
        """What each output must hold after a run on the loaded memory."""
        leaves, nodes = self._outline
        known = {leaves[name]: value for name, value in self._values.items()}
        oracle = Oracle(nodes, strict, known)
        return {name: oracle.expect(backend.constant(self.views[name])) for name in self.outputs}

    def take_outputs(self) -> dict[str, Value]:
        return {name: self.views[name].copy() for name in self.outputs}

    def changed_input(self) -> str | None:
        for name, value in self._values.items():
            if self._owners[name] not in self._written and not same(self.views[name], value):
                return name
        return None

    def overrun_output(self) -> Overrun | None:
        """The first write beside an output. Looking erases the outputs."""
        for name, owner in self._owners.items():
            if owner in self._written:
                self._erase(name, self._poison)
        for owner in sorted(self._written - {self.case.far}):
            buffer = self._buffers[owner]
            if (offset := buffer.first_other_than(self._poison)) is not None:
                name = next(name for name in self.outputs if self._owners[name] == owner)
                return Overrun(name, offset, buffer.size)
        return None

    def locate(self, address: int) -> str | None:
        """Names the operand that this address lies in or beside."""
        for owner, buffer in self._buffers.items():
            if buffer.reaches(address):
                overrun = Overrun(owner, address - buffer.address, buffer.size)
                return f"{owner} was read or written at {overrun.place}"
        return None

    def _fill(self, owners: set[str], byte: int) -> None:
        for owner in owners:
            if owner == self.case.far:  # its gaps stay unmapped
                self._erase(owner, byte)
            else:
                self._buffers[owner].fill(byte)
        for name, value in self._values.items():
            if self._owners[name] in owners:
                bits(storage(self.views[name]))[...] = bits(storage(value))

    def _erase(self, name: str, byte: int) -> None:
        words = bits(storage(self.views[name]))
        words[...] = int.from_bytes(bytes([byte]) * words.itemsize)

    def _constant(self, name: str, pack: bool) -> backend.Tensor:
        is_packed = pack and name in self.case.record.packs(self.case)
        return backend.constant(backend.pack(self.views[name]) if is_packed else self.views[name])

    def _graph(
        self, leaves: Mapping[str, backend.Tensor], out: Mapping[str, Any] | None = None
    ) -> Sequence[backend.Tensor]:
        out = out or {name: self.views[name] for name in self.outputs}
        outputs = self.case.record.graph(self.case, leaves, out)
        ordered(outputs)  # claims its writes, so that the next graph on this memory lacks them
        return outputs


def same(first: Value, second: Value) -> bool:
    """Whether two values have the same bits."""
    return np.array_equal(bits(storage(first)), bits(storage(second)))
