"""A run of nodes as few ggml graphs: one, unless an index must be checked on the way."""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence

from backend import arrays, graph
from backend.arrays import Layout
from backend.buffer import Buffer
from backend.devices.cpu import Cpu
from backend.devices.ggml.context import is_fixed
from backend.devices.ggml.device import Device
from backend.devices.ggml.graph import Graph, IndexRange, Reader
from backend.devices.ggml.memory import Upload, address
from backend.errors import Unsupported
from backend.tensor import Tensor, overlap

_GRAPHS_KEPT = 4  # results move between a few addresses from run to run
# Each gives positions in the rows of its first source.
_POSITIONS = ("ARGMAX", "ARGSORT", "TOP_K")


class Stretch:
    """Nodes that run as one graph, kept for the last few places and sizes of its operands."""

    def __init__(
        self,
        device: Device,
        nodes: Sequence[Tensor],
        private: Container[Buffer] = (),
        uploads: Mapping[tuple[Tensor, int], Upload] | None = None,
    ) -> None:
        self._device, self._nodes, self._private, self._uploads = device, nodes, private, uploads
        self._tensors = list(dict.fromkeys(x for node in nodes for x in graph.operands(node)))
        self._graphs: dict[object, Graph | None] = {}

    def __call__(self, read: Reader) -> None:
        data = {x: read(x) for x in self._tensors}
        in_place = bool(self._device.host_memory)
        key = tuple(
            (each.shape, (in_place and x.buffer not in self._private) and address(each))
            for x, each in data.items()
        )
        with self._device.turn():
            if key not in self._graphs:
                if len(self._graphs) == _GRAPHS_KEPT:
                    del self._graphs[next(iter(self._graphs))]
                self._graphs[key] = self._build(data.__getitem__)
            if built := self._graphs[key]:
                for index in built.indices:
                    index.check(arrays.raw(data[index.tensor]))
                built.run(data.__getitem__)
                return
        self._run_apart(data.__getitem__)

    def _build(self, read: Reader) -> Graph | None:
        def locate(x: Tensor) -> tuple[Layout, int]:
            return arrays.layout(read(x)), address(read(x))

        if any(0 in read(x).shape for x in self._tensors):
            return None
        try:
            built = Graph(self._device, self._nodes, locate, self._private, self._uploads)
        except Unsupported:
            return None
        if not built.is_supported():
            return None
        built.bind()
        return built

    def _run_apart(self, read: Reader) -> None:
        """An extent may take a value, such as 0, at which ggml cannot run an accepted node."""
        if len(self._nodes) > 1:
            for node in self._nodes:
                Stretch(self._device, [node], (), self._uploads)(read)
            return
        (node,) = self._nodes
        inputs = [None if x is None else read(x) for x in node.sources]
        Cpu().compute(node, inputs, [read(y) for y in node.outputs])


def cut(
    nodes: Sequence[Tensor], indices: Callable[[Tensor], Sequence[IndexRange]]
) -> Iterator[list[Tensor]]:
    """ggml aborts on a bad index, so one that an earlier node may get wrong starts a new graph."""
    stretch: list[Tensor] = []
    for node in nodes:
        if stretch and any(_spoils(w, node, index) for index in indices(node) for w in stretch):
            yield stretch
            stretch = []
        stretch.append(node)
    yield stretch


def _spoils(writer: Tensor, reader: Tensor, index: IndexRange) -> bool:
    if not any(overlap(y, index.tensor) for y in writer.outputs):
        return False
    if not all(is_fixed(x) for x in reader.sources if x is not None and x is not index.tensor):
        return True  # the range may shrink
    rows = writer.sources[0] if writer.op in _POSITIONS and not writer.targets else None
    return rows is None or int(rows.shape[-1]) > index.allowed.stop
