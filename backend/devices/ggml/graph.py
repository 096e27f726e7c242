"""Nodes as one ggml graph. Results feed their readers directly, so that a device can fuse them."""

from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

from backend import arrays
from backend.arrays import Layout
from backend.buffer import Buffer
from backend.devices.ggml import memory, ops  # noqa: F401 (ops fills BUILDERS)
from backend.devices.ggml.builder import BUILDERS, REPEATED, Call, Operand
from backend.devices.ggml.context import TENSORS_PER_NODE, Context, is_dense, require
from backend.devices.ggml.device import Device
from backend.devices.ggml.library import Handle, fields
from backend.devices.ggml.memory import Slot, Upload
from backend.errors import InvalidIndex, Unsupported
from backend.graph import operands as operands_of
from backend.ops.spec import OPS
from backend.quantized import Array, Data
from backend.tensor import Tensor, overlap

_MAX_UPLOADED_SPAN = 1 << 30  # a view goes to the device with its gaps, to keep its strides

# A tensor's layout at this run's sizes, and its address.
type Locator = Callable[[Tensor], tuple[Layout, int]]
type Reader = Callable[[Tensor], Data]


class IndexRange(NamedTuple):
    op: str
    tensor: Tensor
    allowed: range
    skips: bool  # the op takes -1, even if this release does not

    def check(self, index: Array) -> None:
        for end in (int(index.min()), int(index.max())):
            if end == -1 and self.skips and end not in self.allowed:
                raise Unsupported(f"an index of {self.op} is -1, which ggml takes only from 1.0 on")
            if end not in self.allowed:
                raise InvalidIndex(
                    f"an index of {self.op} is {end}; "
                    f"it must be {self.allowed.start} to {self.allowed.stop - 1}"
                )


class _Root(NamedTuple):
    """The dense result that fills a buffer. Whatever else lies in the buffer is a view of it."""

    handle: Handle
    start: int
    size: int


class Graph:
    """`private` are the buffers that only these nodes use; ggml's allocator lays them out.
    `uploads` has the sources that are on the device already, by node and position."""

    tensors_per_node = TENSORS_PER_NODE
    has_gradients = False

    def __init__(
        self,
        device: Device,
        nodes: Sequence[Tensor],
        locate: Locator,
        private: Container[Buffer] = (),
        uploads: Mapping[tuple[Tensor, int], Upload] | None = None,
    ) -> None:
        self._device, self._locate, self._private = device, locate, private
        self._uploads = uploads or {}
        self.context = Context(device.ggml, len(nodes) * self.tensors_per_node)
        self.handle = self.context.graph(self.has_gradients)
        self.indices: list[IndexRange] = []
        self.slots: list[Slot] = []
        self.results: list[Handle] = []
        self._roots: dict[Buffer, _Root] = {}
        self._constants: list[tuple[Handle, Array]] = []
        self._outputs: list[Tensor] = []
        self._last_use = {x.buffer: node for node in nodes for x in operands_of(node)}
        self._waiting: list[Handle] = []
        self._windows: dict[tuple[Handle, Layout, int], Handle] = {}
        for node, following in pairwise([*nodes, None]):
            assert node is not None
            self._add(node, following)
            self._outputs += node.outputs

    def _add(self, node: Tensor, following: Tensor | None) -> None:
        require(node.op in BUILDERS, f"ggml has no {node.op}")
        sources = dict(zip(OPS[node.op].sources, node.sources, strict=True))
        operands = [
            None if x is None else self._source(node, position, name, x)
            for position, (name, x) in enumerate(sources.items())
        ]

        def index_into(index: Operand, count: int, lowest: int = 0, skips: bool = False) -> None:
            tensor = sources[index.name]
            assert tensor is not None
            if not any(overlap(y, tensor) for y in self._outputs):  # else see `program.cut`
                self.indices.append(IndexRange(node.op, tensor, range(lowest, count), skips))

        outputs = tuple(self._locate(y)[0] for y in node.outputs)
        destination = partial(self._destination, node)
        call = Call(
            node.op, node.params, self.context, outputs, destination, self.constant, index_into
        )
        built = BUILDERS[node.op](call, *operands)
        results = built if isinstance(built, list) else [built]
        for position, (result, dtype) in enumerate(results):
            y = node.outputs[position]
            self.results.append(result)
            if dtype is not None and not (dtype is y.dtype and self._adopt(result, y, node)):
                result = self.context.cpy(result, destination(position).tensor)
            elif len(results) == 1 and dtype is not None and self._feeds(y, following):
                self._waiting.append(result)
                continue
            # A reader brings in what waits for it, with views in the order that fusers look for.
            for each in (result, *self._waiting):
                self._device.ggml.ggml_build_forward_expand(self.handle, each)
            self._waiting.clear()

    def _feeds(self, y: Tensor, reader: Tensor | None) -> bool:
        sources = reader.sources[:2] if reader is not None else ()
        return y.buffer in self._roots and any(
            x is not None and x.buffer is y.buffer for x in sources
        )

    def _source(self, node: Tensor, position: int, name: str, x: Tensor) -> Operand:
        layout, start = self._locate(x)
        if name in REPEATED.get(node.op, ()):
            sizes = zip(layout.shape, layout.strides, strict=True)
            layout = layout._replace(shape=tuple(n if step else min(n, 1) for n, step in sizes))
        if upload := self._uploads.get((node, position)):
            return Operand(name, *layout, upload.tensor)
        is_spent = x.buffer in self._private and self._last_use[x.buffer] is node
        return self._operand(name, x, layout, start, written=False)._replace(is_spent=is_spent)

    def _destination(self, node: Tensor, position: int = 0) -> Operand:
        y = node.outputs[position]
        return self._operand("out", y, *self._locate(y), written=True)

    def _operand(self, name: str, x: Tensor, layout: Layout, start: int, written: bool) -> Operand:
        if root := self._roots.get(x.buffer):
            place = root.handle, layout, start - root.start
            if place not in self._windows:  # readers share a view, as they do in a model
                self._windows[place] = self.context.window(*place)
            return Operand(name, *layout, self._windows[place])
        tensor, owner = self.context.tensor(layout)
        fits = is_dense(layout) or self._device.ggml.ggml_nbytes(owner) <= _MAX_UPLOADED_SPAN
        require(self._device.host_memory or fits, f"{name} is a view of over 1 GiB to upload")
        self.slots.append(Slot(x, owner, written))
        self.created(x, owner)
        return Operand(name, *layout, tensor)

    def created(self, x: Tensor, owner: Handle) -> None:
        """Called with each tensor that stands for host memory, before any node uses it."""

    def _adopt(self, result: Handle, y: Tensor, node: Tensor) -> bool:
        """Lets a result be the output `y` itself, unless that takes a copy."""
        ggml = self._device.ggml
        layout, start = self._locate(y)
        if not is_dense(layout) or not ggml.ggml_is_contiguous(result):
            return False
        root, earlier = _Root(result, start, ggml.ggml_nbytes(result)), self._roots.get(y.buffer)
        fills = root[1:] == earlier[1:] if earlier else not node.targets
        if fills and y.buffer in self._private:
            self._roots[y.buffer] = root
            return True
        if fields(result).view_src or (earlier and not fills):
            return False
        ggml.ggml_set_output(result)
        self.slots.append(Slot(y, result, True))
        if fills:
            self._roots[y.buffer] = root
        return True

    def constant(self, array: Array) -> Operand:
        layout = arrays.layout(array)
        tensor, owner = self.context.tensor(layout)
        # With both flags, the allocator gives its memory to nothing else.
        self._device.ggml.ggml_set_input(owner)
        self._device.ggml.ggml_set_output(owner)
        self._constants.append((owner, array))
        return Operand("constant", *layout, tensor)

    def is_supported(self) -> bool:
        return self._device.supports(self.handle)

    def lay_out(self) -> object:
        """Gives memory to the tensors that are in no slot, and returns what holds it."""
        return self._device.lay_out(self.handle)

    def bind(self) -> None:
        """Gives every tensor memory."""
        located = [(slot, self._locate(slot.tensor)[1]) for slot in self.slots]
        self._memory = memory.place(self._device, located), self.lay_out()
        for tensor, array in self._constants:
            if fields(tensor).data:  # a builder may leave one out of the graph
                self._device.ggml.ggml_backend_tensor_set(
                    tensor, memory.pointer(array), 0, array.nbytes
                )
        self._constants.clear()
        del self._locate  # it holds this run's arrays

    def run(self, read: Reader) -> None:
        device, ggml = self._device, self._device.ggml
        if device.host_memory:
            device.compute(self.handle)
            return
        # Outputs go up too: what a kernel leaves unwritten must come back as it was.
        transfers = [(slot, read(slot.tensor), ggml.ggml_nbytes(slot.owner)) for slot in self.slots]
        for slot, data, size in transfers:
            ggml.ggml_backend_tensor_set(slot.owner, memory.pointer(data), 0, size)
        device.compute(self.handle)
        for slot, data, size in transfers:
            if slot.written:
                ggml.ggml_backend_tensor_get(slot.owner, memory.pointer(data), 0, size)
